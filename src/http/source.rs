//! Where the status page gets its answers: from this server's table, or from the leader's.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::{Semaphore, mpsc, oneshot};

use super::guard::{Proof, Viewer};
use super::inspector::Unavailable;
use super::locks::Lookout;
use super::question::Question;
use crate::engine::Handle;
use crate::users::Directory;

/// Questions that a follower has with its leader at once. Each takes a connection.
const REFERRED: usize = 8;
/// Questions that a leader works on for all its followers.
const TAKEN: usize = 32;
/// As long as the page waits.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
struct Request {
    /// The asker's page admits only those who prove themselves.
    is_guarded: bool,
    has_users_file: bool,
    /// A leader with a users file checks it again, since its users may not be the asker's.
    proof: Proof,
    question: Question,
}

/// JSON, or why there is none.
type Response = Result<String, String>;

/// A question on its way to the leader.
pub(crate) struct Referral {
    request: Vec<u8>,
    response: oneshot::Sender<Result<Vec<u8>>>,
}

pub(crate) struct Source {
    pub(super) lookout: Lookout,
    pub(super) users: Directory,
    is_guarded: bool,
    /// A lone server has nobody at the other end.
    referrals: mpsc::UnboundedSender<Referral>,
    referred: Semaphore,
    taken: Semaphore,
}

impl Source {
    /// `is_guarded` says that this server wants a password or a client certificate.
    pub(crate) fn new(
        engine: Handle,
        users: Directory,
        is_guarded: bool,
    ) -> (Arc<Self>, mpsc::UnboundedReceiver<Referral>) {
        let (referrals, receiver) = mpsc::unbounded_channel();
        let source = Self {
            lookout: Lookout::new(engine),
            users,
            is_guarded,
            referrals,
            referred: Semaphore::new(REFERRED),
            taken: Semaphore::new(TAKEN),
        };
        (Arc::new(source), receiver)
    }

    pub(super) async fn answer(
        &self,
        question: Question,
        viewer: &Viewer,
    ) -> Result<Value, Unavailable> {
        match self.lookout.answer(question.clone(), &viewer.user).await {
            Err(Unavailable::Following) => self
                .refer(question, viewer)
                .await
                .map_err(Unavailable::Leader),
            answer => answer,
        }
    }

    async fn refer(&self, question: Question, viewer: &Viewer) -> Result<Value> {
        let _place = self.referred.acquire().await?;
        let request = postcard::to_stdvec(&Request {
            is_guarded: self.is_guarded,
            has_users_file: self.users.current().is_from_file,
            proof: viewer.proof.clone(),
            question,
        })?;
        let (response, responded) = oneshot::channel();
        let _ = self.referrals.send(Referral { request, response });
        let response = responded.await.context("the server is stopping")??;
        let json = postcard::from_bytes::<Response>(&response)?.map_err(|why| anyhow!(why))?;
        Ok(serde_json::from_str(&json)?)
    }

    /// The leader's side of a referral. It never refers the question further.
    pub(crate) async fn answer_follower(self: Arc<Self>, request: Vec<u8>) -> Vec<u8> {
        let answering = async {
            let request: Request = postcard::from_bytes(&request)?;
            let (users, question) = (self.users.current(), request.question);
            ensure!(
                request.is_guarded || !self.is_guarded,
                "it admits only known clients, and this member admits anyone"
            );
            ensure!(
                users.is_from_file || !request.has_users_file,
                "it has no users file"
            );
            let reader = match users.is_from_file {
                true => request.proof.user(&users).ok(),
                false => Some(users.default_user()),
            };
            let reader = reader.context("its users file does not admit this viewer")?;
            let checked = question
                .check()
                .and_then(|()| question.check_rights(reader));
            checked.map_err(|why| anyhow!(why))?;
            let _place = self.taken.try_acquire().ok().context("it is busy")?;
            Ok(self.lookout.answer(question, reader).await?.to_string())
        };
        let response: Response = answering.await.map_err(|error| error.to_string());
        postcard::to_stdvec(&response).expect("text can be encoded")
    }
}

impl Referral {
    /// `ask` carries a request to the leader's [`Source::answer_follower`], within a time.
    pub(crate) async fn deliver(
        mut self,
        ask: impl AsyncFnOnce(Vec<u8>, Duration) -> Result<Vec<u8>>,
    ) {
        tokio::select! {
            biased;
            () = self.response.closed() => {}
            response = ask(self.request, PATIENCE) => drop(self.response.send(response)),
        }
    }
}
