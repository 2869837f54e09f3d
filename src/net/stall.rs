//! Drops what a client sent while this member was stalled, if the client has since hung up.
//!
//! That client has retried on another member, and its old request could undo what it did there.
//! At any other time, a client may close its side and still get its replies.

use std::cell::Cell;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::BytesMut;
use futures_util::future::LocalBoxFuture;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep};
use tokio_util::io::poll_read_buf;

use super::{ConnectionHandler, Stream};
use crate::commands::Peer;

const TICK: Duration = Duration::from_millis(50);
/// A gap of this length is a stall. Input is in doubt for as long again after one.
const STALL: Duration = Duration::from_millis(250);
/// How far a connection is read ahead to find its end.
const AHEAD_BYTES: usize = 1 << 20;

pub(crate) struct StallGuard<H> {
    handler: H,
    watchdog: Rc<Watchdog>,
}

struct Watchdog {
    ticked: Cell<Instant>,
    in_doubt_until: Cell<Instant>,
}

struct Guarded {
    stream: Box<dyn Stream>,
    watchdog: Rc<Watchdog>,
    /// When it was accepted, until it is first read. It may be kept waiting for a leader.
    unread_since: Option<Instant>,
    ahead: BytesMut,
}

impl<H> StallGuard<H> {
    pub(crate) fn new(handler: H) -> Self {
        let watchdog = Rc::new(Watchdog {
            ticked: Cell::new(Instant::now()),
            in_doubt_until: Cell::new(Instant::now()),
        });
        let ticking = watchdog.clone();
        spawn_local(async move {
            loop {
                sleep(TICK).await;
                ticking.is_in_doubt();
            }
        });
        Self { handler, watchdog }
    }
}

impl Watchdog {
    fn is_in_doubt(&self) -> bool {
        let now = Instant::now();
        if now - self.ticked.replace(now) >= STALL {
            self.in_doubt_until.set(now + STALL);
        }
        now < self.in_doubt_until.get()
    }
}

impl<H: ConnectionHandler> ConnectionHandler for StallGuard<H> {
    fn admit(
        &self,
        stream: Box<dyn Stream>,
        peer: Peer,
        auth_deadline: Option<Instant>,
    ) -> LocalBoxFuture<'_, ()> {
        let guarded = Guarded {
            stream,
            watchdog: self.watchdog.clone(),
            unread_since: Some(Instant::now()),
            ahead: BytesMut::new(),
        };
        self.handler.admit(Box::new(guarded), peer, auth_deadline)
    }

    fn no_seat(&self) -> &[u8] {
        self.handler.no_seat()
    }
}

impl AsyncRead for Guarded {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context,
        out: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let was_held = this
            .unread_since
            .take()
            .is_some_and(|since| since.elapsed() >= STALL);
        if was_held || this.watchdog.is_in_doubt() {
            while this.ahead.len() < AHEAD_BYTES {
                this.ahead.reserve(1024);
                match poll_read_buf(Pin::new(&mut this.stream), cx, &mut this.ahead)? {
                    Poll::Ready(0) => {
                        return Poll::Ready(Err(io::Error::other("it hung up during a stall")));
                    }
                    Poll::Ready(_) => {}
                    Poll::Pending if this.ahead.is_empty() => return Poll::Pending,
                    Poll::Pending => break,
                }
            }
        }
        if this.ahead.is_empty() {
            this.ahead = BytesMut::new();
            return Pin::new(&mut this.stream).poll_read(cx, out);
        }
        let length = this.ahead.len().min(out.remaining());
        out.put_slice(&this.ahead.split_to(length));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Guarded {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        slices: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
