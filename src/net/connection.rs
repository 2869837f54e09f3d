//! One client's connection: bytes in, one message per read, replies out.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Buf;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::io::{poll_read_buf, poll_write_buf};
use tokio_util::sync::PollSemaphore;

use crate::budget::Charge;
use crate::commands::{ClientId, Peer};
use crate::engine::{Handle, Link, LinkState, Message, Output};
use crate::limits;
use crate::resp::{Reader, Requests};

const READ_BYTES: usize = 16 * 1024;
/// How much of a backlog is written before other connections have their turn.
const WRITE_BYTES: usize = 128 * 1024;
/// How long a closing connection gets to take its last replies.
const LINGER: Duration = Duration::from_secs(2);

/// Serves a connection to its end. It is closed if it has not authenticated by `auth_deadline`.
/// `via` names the member of the group that forwards it.
pub(crate) async fn serve<S: AsyncRead + AsyncWrite + Unpin>(
    stream: S,
    peer: Peer,
    via: Option<Arc<str>>,
    engine: &Handle,
    auth_deadline: Option<Instant>,
) {
    let Some((id, link)) = engine.connect(peer, via) else {
        return;
    };
    let mut connection = Connection {
        stream,
        id,
        engine,
        link: &link,
        reader: Reader::default(),
        requests: Some(Requests::default()),
        submitted_bytes: 0,
        input: link.account.charge(),
        output: Output::default(),
        backlog_turn: None,
        unflushed: false,
        authenticated: auth_deadline.is_none(),
        blocked: false,
        ended: false,
    };
    let presence = Presence(engine, id);
    let outcome = connection.run(auth_deadline).await;
    connection.backlog_turn = None;
    drop(presence);
    match outcome {
        Ok(LinkState::Closing) => drop(timeout(LINGER, connection.finish()).await),
        Ok(_) => {}
        Err(error) => tracing::debug!("client {id} is gone: {error}"),
    }
}

/// Tells the engine that the client is gone, also when its task is cut short.
struct Presence<'a>(&'a Handle, ClientId);

impl Drop for Presence<'_> {
    fn drop(&mut self) {
        self.0.send(Message::Disconnect(self.1));
    }
}

/// A turn to write part of a backlog.
enum BacklogTurn {
    Awaited(PollSemaphore),
    Taken { _permit: OwnedSemaphorePermit },
}

struct Connection<'a, S> {
    stream: S,
    id: ClientId,
    engine: &'a Handle,
    link: &'a Link,
    reader: Reader,
    /// `None` while the engine has them.
    requests: Option<Requests>,
    /// What those take that the engine has.
    submitted_bytes: usize,
    input: Charge,
    output: Output,
    backlog_turn: Option<BacklogTurn>,
    unflushed: bool,
    authenticated: bool,
    blocked: bool,
    /// The client has closed its side. It may still be reading.
    ended: bool,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Connection<'_, S> {
    async fn run(&mut self, auth_deadline: Option<Instant>) -> io::Result<LinkState> {
        let mut too_late = auth_deadline.map(|deadline| Box::pin(sleep_until(deadline)));
        // A task keeps its waker, so once is enough.
        let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        self.link.account.task.register(&waker);
        poll_fn(|cx| {
            let outcome = self.poll(cx);
            too_late.take_if(|_| self.authenticated);
            if too_late
                .as_mut()
                .is_some_and(|timer| timer.as_mut().poll(cx).is_ready())
            {
                return Poll::Ready(Err(io::Error::other("it did not authenticate in time")));
            }
            outcome
        })
        .await
    }

    /// Does all that can be done now. Ready when the connection is to close.
    fn poll(&mut self, cx: &mut Context) -> Poll<io::Result<LinkState>> {
        loop {
            let was_behind = !self.output.is_empty();
            let status = self.collect(cx);
            if status != LinkState::Open {
                return Poll::Ready(Ok(status));
            }
            if !self.submit() || !self.fits_budget() {
                return Poll::Ready(Ok(LinkState::Aborted));
            }
            // Output that was left in the mailbox can follow now.
            if self.poll_write(cx)?.is_ready() && was_behind {
                continue;
            }
            if self.ended && self.requests.is_some() && self.output.is_empty() {
                return Poll::Ready(Ok(LinkState::Closing));
            }
            ready!(self.poll_read(cx))?;
        }
    }

    fn collect(&mut self, cx: &Context) -> LinkState {
        let mut mailbox = self.link.mailbox();
        mailbox
            .waker
            .get_or_insert_with(|| cx.waker().clone())
            .clone_from(cx.waker());
        if self.output.is_empty() {
            std::mem::swap(&mut self.output, &mut mailbox.bytes);
        }
        if mailbox.requests.is_some() {
            (self.requests, self.authenticated) = (mailbox.requests.take(), mailbox.authenticated);
        }
        self.blocked = mailbox.blocked;
        mailbox.status
    }

    /// Sends the engine every complete request, unless it still has earlier ones.
    /// Returns whether the engine is running.
    fn submit(&mut self) -> bool {
        let Some(requests) = &mut self.requests else {
            return true;
        };
        self.reader.take(requests, self.authenticated);
        self.submitted_bytes = requests.weight();
        let requests = self.requests.take_if(|requests| !requests.is_empty());
        requests.is_none_or(|requests| self.engine.send(Message::Requests(self.id, requests)))
    }

    fn fits_budget(&mut self) -> bool {
        let (account, bytes) = (
            &self.link.account,
            self.reader.weight() + self.submitted_bytes,
        );
        if self.input.set_roughly(bytes) {
            account.budget.enforce();
        }
        !account.is_closed()
    }

    /// Ready when it has just finished writing the output.
    fn poll_write(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        while !self.output.is_empty() {
            let length = if self.output.has_chunks() {
                ready!(self.poll_backlog_turn(cx));
                let part = &mut Buf::take(&mut self.output, WRITE_BYTES);
                ready!(poll_write_buf(Pin::new(&mut self.stream), cx, part))?
            } else {
                let length = ready!(Pin::new(&mut self.stream).poll_write(cx, &self.output.tail))?;
                self.output.advance(length);
                length
            };
            if length == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            self.link.account.count_sent(length);
            self.unflushed = true;
        }
        if !self.unflushed {
            return Poll::Pending;
        }
        ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
        self.unflushed = false;
        Poll::Ready(Ok(()))
    }

    /// A permit is kept while every other ready task runs once. So few writers are ever among them.
    fn poll_backlog_turn(&mut self, cx: &mut Context) -> Poll<()> {
        let writers = &self.engine.backlog_writers;
        let awaited = || BacklogTurn::Awaited(PollSemaphore::new(writers.clone()));
        let BacklogTurn::Awaited(writers) = self.backlog_turn.get_or_insert_with(awaited) else {
            self.backlog_turn = None;
            return Poll::Ready(());
        };
        let _permit = ready!(writers.poll_acquire(cx)).expect("it is never closed");
        self.backlog_turn = Some(BacklogTurn::Taken { _permit });
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn poll_read(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        let buffer = &mut self.reader.buffer;
        // While the engine is busy, reading ahead is only to notice a close. That matters most
        // for a blocked client, so it is read on, up to a limit.
        let is_ahead = self.requests.is_none() && buffer.len() >= READ_BYTES;
        if self.ended || (is_ahead && !(self.blocked && self.authenticated)) {
            return Poll::Pending;
        }
        if is_ahead && buffer.len() > limits::REQUEST_BYTES {
            return Poll::Ready(Err(io::Error::other(
                "it sent too much while it was blocked",
            )));
        }
        if buffer.capacity() - buffer.len() < READ_BYTES / 4 {
            buffer.reserve(READ_BYTES);
        }
        if ready!(poll_read_buf(Pin::new(&mut self.stream), cx, buffer))? == 0 {
            self.ended = true;
            self.engine.send(Message::Hangup(self.id));
        }
        Poll::Ready(Ok(()))
    }

    /// Sends the last replies. Closing with input unread would reset the connection and lose them.
    async fn finish(&mut self) -> io::Result<()> {
        let last = std::mem::take(&mut self.link.mailbox().bytes);
        self.stream
            .write_all_buf(&mut (&mut self.output).chain(last))
            .await?;
        self.stream.shutdown().await?;
        let mut unread = (&mut self.stream).take(2 * limits::REQUEST_BYTES as u64);
        tokio::io::copy(&mut unread, &mut tokio::io::sink())
            .await
            .map(drop)
    }
}
