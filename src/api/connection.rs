//! One HTTP connection: requests in and responses out, within bounds of size, time and memory.

use std::cell::Cell;
use std::convert::Infallible;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{CACHE_CONTROL, CONNECTION, CONTENT_TYPE, HeaderValue, X_CONTENT_TYPE_OPTIONS};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{self, AsyncReadExt};
use tokio::time::timeout;

use super::caller::Caller;
use super::input::Input;
use super::pipe::Pipe;
use super::problem::Problem;
use super::{Api, guard, openapi, routes};
use crate::budget::{Account, Charge};
use crate::commands::Peer;
use crate::limits;
use crate::net::Stream;

/// How long a caller gets to finish sending a request that has been refused.
const LINGER: Duration = Duration::from_secs(2);

struct Connection<'a> {
    api: &'a Api,
    peer: Peer,
    account: Arc<Account>,
    /// Kept between requests, since opening one is a write in a group.
    pipe: Cell<Option<Pipe>>,
}

/// A response's body, which counts against the budget until it has been written.
struct Unsent {
    bytes: Bytes,
    _charge: Charge,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// If the caller hangs up, its request is dropped with its pipe, and so leaves any queue.
pub(super) async fn serve(api: &Api, stream: Box<dyn Stream>, peer: Peer) {
    let account = api.clients.engine.budget.open(peer.address.clone());
    let connection = Connection {
        api,
        peer,
        account: account.clone(),
        pipe: Cell::new(None),
    };
    // hyper stops reading once it has bytes beyond the request in hand, and would miss a hang-up.
    let (mut input, output) = io::split(stream);
    let (arrived, mut ahead) = io::duplex(limits::API_HEAD_BYTES);
    let serving = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(api.clients.handshake_timeout)
        .max_header_size(limits::API_HEAD_BYTES)
        .max_buf_size(2 * limits::API_HEAD_BYTES)
        .serve_connection(
            TokioIo::new(io::join(arrived, output)),
            service_fn(|request| connection.respond(request)),
        );
    let over_budget = poll_fn(|cx| {
        account.task.register(cx.waker());
        match account.is_closed() {
            true => Poll::Ready(()),
            false => Poll::Pending,
        }
    });
    let outcome = tokio::select! {
        biased;
        () = over_budget => return,
        _ = io::copy(&mut input, &mut ahead) => return,
        outcome = serving => outcome,
    };
    if let Err(error) = outcome {
        let address = &connection.peer.address;
        return tracing::debug!("the HTTP connection from {address} ended: {error}");
    }
    drop(connection);
    // Closing with input unread would reset the connection and lose the last response.
    let mut unread = input.take(limits::ARGUMENT_BYTES as u64);
    _ = timeout(LINGER, io::copy(&mut unread, &mut io::sink())).await;
}

impl Connection<'_> {
    async fn respond(
        &self,
        request: Request<Incoming>,
    ) -> Result<Response<Full<Bytes>>, Infallible> {
        let mut pipe = self.pipe.take();
        let mut response = match self.answer(request, &mut pipe).await {
            Ok(body) => {
                let mut response = Response::new(body);
                let json = HeaderValue::from_static("application/json");
                response.headers_mut().insert(CONTENT_TYPE, json);
                response
            }
            Err(problem) => {
                pipe.take_if(|_| problem.ends_connection());
                problem.into_response()
            }
        };
        let headers = response.headers_mut();
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        // Only a caller that has been let in may keep its seat.
        if pipe.is_none() {
            headers.insert(CONNECTION, HeaderValue::from_static("close"));
        }
        self.pipe.set(pipe);
        Ok(response.map(|bytes| {
            let mut _charge = self.account.charge();
            self.charge(&mut _charge, bytes.len());
            Full::new(Bytes::from_owner(Unsent { bytes, _charge }))
        }))
    }

    async fn answer(
        &self,
        request: Request<Incoming>,
        pipe: &mut Option<Pipe>,
    ) -> Result<Bytes, Problem> {
        let ((head, body), mut charge) = (request.into_parts(), self.account.charge());
        guard::refuse_web_pages(self.api, &head.headers)?;
        let patience = self.api.clients.handshake_timeout;
        let Ok(body) = timeout(patience, self.read_body(body, &mut charge)).await else {
            let detail = "the body did not arrive in time";
            return Err(Problem::new(StatusCode::REQUEST_TIMEOUT, "SLOW", detail));
        };
        let body = body?;
        if head.uri.path() == openapi::PATH {
            return match head.method {
                Method::GET => Ok(self.api.description.clone()),
                _ => Err(Problem::wrong_method("GET".into())),
            };
        }
        let (route, name) = routes::find(&head.method, head.uri.path())?;
        let input = Input::new(&head, &name, &body)?;
        let caller = Caller {
            api: self.api,
            peer: &self.peer,
            account: &self.account,
            headers: &head.headers,
            db: input.db,
            is_read: route.is_read,
            pipe,
        };
        Ok((route.run)(input, caller).await?.into())
    }

    async fn read_body(&self, mut body: Incoming, charge: &mut Charge) -> Result<Vec<u8>, Problem> {
        let (mut bytes, most) = (Vec::new(), limits::API_BODY_BYTES);
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|error| Problem::invalid(None, error))?;
            let part = frame.into_data().unwrap_or_default();
            if bytes.len() + part.len() > most {
                let detail = format!("a body may have at most {most} bytes");
                let status = StatusCode::PAYLOAD_TOO_LARGE;
                return Err(Problem::new(status, "TOOLARGE", detail));
            }
            bytes.extend_from_slice(&part);
            // It is held three times: as it came, as fields and as a command.
            self.charge(charge, 3 * bytes.len());
        }
        Ok(bytes)
    }

    fn charge(&self, charge: &mut Charge, bytes: usize) {
        if charge.set_roughly(bytes) {
            self.account.budget.enforce();
        }
    }
}
