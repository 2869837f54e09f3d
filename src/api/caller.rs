//! Runs a request's commands as its user and in its database, and knows whether they may have run.

use std::sync::Arc;
use std::time::Duration;

use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HeaderValue};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::SemaphorePermit;
use tokio::time::timeout;

use super::Api;
use super::pipe::{Command, Pipe, Reply};
use super::problem::Problem;
use crate::budget::Account;
use crate::commands::Peer;
use crate::http::credentials;
use crate::table::Db;
use crate::users;

/// How long a reply may take, beyond the wait that was asked for.
const PATIENCE: Duration = Duration::from_secs(30);
/// What reports show as `client_name`.
const CLIENT_NAME: &str = "http";

pub(super) struct Caller<'a> {
    pub api: &'a Api,
    pub peer: &'a Peer,
    pub account: &'a Arc<Account>,
    pub headers: &'a HeaderMap,
    pub db: Db,
    /// The request changes nothing, so its outcome is never in doubt.
    pub is_read: bool,
    pub pipe: &'a mut Option<Pipe>,
}

impl<'a> Caller<'a> {
    /// A place among the requests that wait, if one is free.
    pub(super) fn place(&self) -> Option<SemaphorePermit<'a>> {
        self.api.waiting_room.try_acquire().ok()
    }

    pub(super) async fn call<T: DeserializeOwned>(self, command: Command) -> Result<T, Problem> {
        self.call_waiting(command, 0).await
    }

    pub(super) async fn call_waiting<T: DeserializeOwned>(
        self,
        command: Command,
        wait_ms: u64,
    ) -> Result<T, Problem> {
        let reply = self.pipeline(vec![command], wait_ms).await?.remove(0);
        typed(reply.map_err(|error| Problem::from_reply(&error))?)
    }

    /// Each command gets one reply.
    pub(super) async fn pipeline(
        mut self,
        commands: Vec<Command>,
        wait_ms: u64,
    ) -> Result<Vec<Reply>, Problem> {
        let (mut pipe, greeting) = self.prepare().await?;
        let all = Vec::from_iter(greeting.iter().chain(&commands));
        let patience = PATIENCE + Duration::from_millis(wait_ms);
        let Ok(Some(mut replies)) = timeout(patience, pipe.exchange(&all, self.account)).await
        else {
            return Err(match self.is_read {
                true => no_answer(),
                false => Problem::unknown_outcome(),
            });
        };
        let own = replies.split_off(greeting.iter().len());
        if replies.iter().all(Result::is_ok) {
            *self.pipe = Some(pipe);
        }
        Ok(own)
    }

    /// A pipe with the right user and database, and a greeting that it has yet to send.
    async fn prepare(&mut self) -> Result<(Pipe, Option<Command>), Problem> {
        let (clients, headers) = (&self.api.clients, self.headers);
        let authorization = headers.get(AUTHORIZATION).map(HeaderValue::as_bytes);
        // Each request stands on its own password, so one that is withdrawn ends with the next.
        let kept = self.pipe.take().and_then(|mut pipe| {
            let (header, users) = &pipe.login;
            let is_same =
                header.as_deref() == authorization && Arc::ptr_eq(users, &clients.users.current());
            (is_same && pipe.is_open()).then_some(pipe)
        });
        let (mut pipe, greeting) = match kept {
            Some(pipe) => (pipe, None),
            None => {
                let greeting = self.greeting()?;
                let pipe = Pipe::open(clients, self.peer.clone(), authorization);
                (pipe, Some(greeting))
            }
        };
        let select = (pipe.db != self.db).then(|| Command::new("SELECT").number(self.db));
        if select.is_none() && (greeting.is_none() || authorization.is_none()) {
            return Ok((pipe, greeting));
        }
        // If these fail, a command behind them would run as another user or in another database.
        let steps = Vec::from_iter(greeting.iter().chain(&select));
        let replies = timeout(PATIENCE, pipe.exchange(&steps, self.account)).await;
        for reply in replies.ok().flatten().ok_or_else(no_answer)? {
            reply.map_err(|error| Problem::from_reply(&error))?;
        }
        pipe.db = self.db;
        Ok((pipe, None))
    }

    fn greeting(&self) -> Result<Command, Problem> {
        let hello = Command::new("HELLO").number(3);
        let hello = hello.word("SETNAME").word(CLIENT_NAME);
        if !self.headers.contains_key(AUTHORIZATION) {
            return Ok(hello);
        }
        let (name, password) = credentials(self.headers).ok_or_else(|| {
            Problem::unauthorized("NOAUTH", "the Authorization header must be Basic or Bearer")
        })?;
        let has_users = self.api.clients.users.current().is_from_file;
        let name = match has_users && !name.is_empty() {
            true => name,
            false => users::DEFAULT.into(),
        };
        Ok(hello.word("AUTH").word(name).word(password))
    }
}

fn no_answer() -> Problem {
    Problem::unavailable("NOANSWER", "the server is stopping, or has lost its leader")
}

/// A leader of a later release could answer in a shape that this member does not know.
pub(super) fn typed<T: DeserializeOwned>(reply: Value) -> Result<T, Problem> {
    serde_json::from_value(reply).map_err(|_| Problem::unknown_outcome())
}
