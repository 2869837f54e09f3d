//! Whether a lease is held, by the local clock. It ends once, and stays ended.

use std::fmt;
use std::future::{pending, poll_fn};
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::watch;

use crate::raw::Moment;

/// Why a lease was lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Loss {
    /// It was broken or deleted, or the server found it expired.
    Gone,
    /// No renewal succeeded in time.
    Overdue,
    /// A cap on hold time kept it from being renewed.
    Capped,
    /// Its session was lost or released.
    SessionEnded,
}

impl fmt::Display for Loss {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Gone => "the server no longer has it",
            Self::Overdue => "it was not renewed in time",
            Self::Capped => "it reached its cap on hold time",
            Self::SessionEnded => "its session has ended",
        })
    }
}

impl std::error::Error for Loss {}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End {
    Released,
    Lost(Loss),
}

/// How long a holder may count on a lease.
#[derive(Clone, Copy)]
pub(crate) struct Deadline {
    pub at: Moment,
    pub is_capped: bool,
}

impl Deadline {
    /// For a lease that had `left` when a request was sent. The last tenth of its TTL is kept for
    /// clock drift, late timers and stopping.
    pub(crate) fn new(sent: Moment, left: Duration, ttl: Duration) -> Self {
        Self {
            at: sent + left.min(ttl).saturating_sub(ttl / 10),
            is_capped: false,
        }
    }
}

pub(crate) struct Status {
    /// Receivers are told only of the end.
    state: watch::Sender<State>,
    pub session: Option<Arc<Status>>,
}

struct State {
    deadline: Deadline,
    end: Option<End>,
}

impl Status {
    pub(crate) fn new(deadline: Deadline, session: Option<Arc<Self>>) -> Arc<Self> {
        let end = None;
        let state = watch::Sender::new(State { deadline, end });
        Arc::new(Self { state, session })
    }

    pub(crate) fn deadline(&self) -> Moment {
        self.state.borrow().deadline.at
    }

    /// How it has ended, if it has.
    pub(crate) fn end(&self) -> Option<End> {
        self.update(|_| {})
    }

    /// Returns the end that came first.
    pub(crate) fn finish(&self, end: End) -> End {
        self.update(|state| state.end = Some(end)).unwrap_or(end)
    }

    pub(crate) fn extend(&self, deadline: Deadline) {
        self.update(|state| {
            let at = state.deadline.at.max(deadline.at);
            state.deadline = Deadline { at, ..deadline };
        });
    }

    /// Reads the clock at every poll, so after a pause it is ready before any timer has fired. It
    /// sets none itself: the lease's keeper does.
    pub(crate) async fn ended(&self) -> End {
        let session = async {
            match &self.session {
                Some(session) => session.announced().await,
                None => pending().await,
            }
        };
        let (mut own, mut session) = (pin!(self.announced()), pin!(session));
        poll_fn(|context| {
            // These only arrange the next poll. Once either is ready there is an end.
            let _ = (own.as_mut().poll(context), session.as_mut().poll(context));
            self.end().map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    async fn announced(&self) {
        let _ = self.state.subscribe().wait_for(|it| it.end.is_some()).await;
    }

    /// The clock comes first, so that a late renewal cannot revive a lease that was seen to be lost.
    fn update(&self, change: impl FnOnce(&mut State)) -> Option<End> {
        let session_end = self.session.as_ref().and_then(|session| session.end());
        self.state.send_if_modified(|state| {
            let Deadline { at, is_capped } = state.deadline;
            match (state.end, session_end, at.has_passed()) {
                (Some(_), ..) => return false,
                (_, Some(_), _) => state.end = Some(End::Lost(Loss::SessionEnded)),
                (.., true) if is_capped => state.end = Some(End::Lost(Loss::Capped)),
                (.., true) => state.end = Some(End::Lost(Loss::Overdue)),
                _ => change(state),
            }
            state.end.is_some()
        });
        self.state.borrow().end
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const TTL: Duration = Duration::from_secs(10_000);

    fn from_now() -> Deadline {
        Deadline::new(Moment::now(), TTL, TTL)
    }

    #[test]
    fn it_is_lost_a_tenth_of_the_ttl_early_and_a_late_renewal_revives_nothing() {
        let status = Status::new(from_now(), None);
        Moment::feign_suspend(TTL * 89 / 100);
        assert_eq!(status.end(), None);
        Moment::feign_suspend(TTL / 100);
        status.extend(from_now());
        assert_eq!(status.finish(End::Released), End::Lost(Loss::Overdue));
    }

    #[test]
    fn a_waiting_future_sees_a_suspend_at_its_next_poll() {
        let status = Status::new(from_now(), None);
        let mut ended = pin!(status.ended());
        assert_eq!(ended.as_mut().now_or_never(), None);
        Moment::feign_suspend(TTL);
        assert_eq!(ended.now_or_never(), Some(End::Lost(Loss::Overdue)));
    }

    #[test]
    fn a_released_lease_is_never_lost() {
        let status = Status::new(from_now(), None);
        status.finish(End::Released);
        Moment::feign_suspend(TTL);
        assert_eq!(status.finish(End::Lost(Loss::Gone)), End::Released);
    }

    #[test]
    fn a_tied_lease_goes_by_its_sessions_clock_too() {
        let session = Status::new(Deadline::new(Moment::now(), TTL / 2, TTL), None);
        let tied = Status::new(from_now(), Some(session));
        assert_eq!(tied.end(), None);
        Moment::feign_suspend(TTL / 2);
        assert_eq!(tied.end(), Some(End::Lost(Loss::SessionEnded)));
    }
}
