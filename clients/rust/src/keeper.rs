//! The task that renews one lease, and finds out when it is lost.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::acquiring::Grant;
use crate::alarm::Alarm;
use crate::notices::Hints;
use crate::raw::{Connection, Holding, Moment, RETRY_PAUSE, Renewal};
use crate::status::{Deadline, End, Status};
use crate::{ErrorKind, Loss, Result};

const LONGEST_PAUSE: Duration = Duration::from_millis(500);
const SHORTEST_TTL: Duration = Duration::from_millis(1);

/// What a lease needs from time to time.
#[derive(Clone, Copy)]
pub(crate) enum Upkeep {
    Renewals,
    /// Its session keeps it. Only if its notices go unheard is it checked, this often.
    Checks(Duration),
}

struct Keeper {
    grant: Arc<Grant>,
    status: Arc<Status>,
    alarm: Arc<Alarm>,
    hints: Hints,
}

/// The task ends when the lease does.
pub(crate) fn start(grant: Arc<Grant>, status: Arc<Status>, upkeep: Upkeep) {
    let client = &grant.client.0;
    let keeper = Keeper {
        alarm: Alarm::shared(&client.alarm),
        hints: client.notices.subscribe(&grant.holding, grant.token),
        grant,
        status,
    };
    tokio::spawn(async move {
        // Side by side, so that a request which hangs holds up neither the deadline nor the other.
        tokio::select! {
            biased;
            _ = keeper.status.ended() => return,
            () = keeper.watch_deadline() => return,
            () = keeper.renew_until_gone(), if matches!(upkeep, Upkeep::Renewals) => {}
            () = keeper.check_until_gone(upkeep) => {}
        }
        keeper.status.finish(End::Lost(Loss::Gone));
    });
}

/// Renews once. `None` if the lease has ended.
pub(crate) async fn renew(
    connection: &mut Connection,
    holding: &Holding,
    ttl: Duration,
) -> Result<Option<Deadline>> {
    let (remaining, is_capped) = match holding.renew(connection, ttl).await? {
        Renewal::Granted(remaining) => (Some(remaining), false),
        // After a wait, only the server knows the last deadline.
        Renewal::Capped => (holding.check(connection, Duration::ZERO).await?, true),
        Renewal::Gone => (None, false),
    };
    Ok(remaining.map(|remaining| Deadline {
        is_capped,
        ..Deadline::new(remaining.sent, remaining.left, ttl)
    }))
}

impl Keeper {
    async fn watch_deadline(&self) {
        while self.status.end().is_none() {
            self.alarm.sleep_until(self.status.deadline()).await;
        }
    }

    async fn renew_until_gone(&self) {
        let (grant, ttl) = (&self.grant, self.grant.ttl);
        // When a fifth of the TTL has passed, seven tenths are left until the deadline.
        let mut due = Moment(grant.deadline.at.0.saturating_sub(ttl * 7 / 10));
        loop {
            self.alarm.sleep_until(due).await;
            due = Moment::now() + ttl / 5;
            match renew(&mut grant.client.connection_for(ttl), &grant.holding, ttl).await {
                Ok(Some(deadline)) => self.status.extend(deadline),
                Ok(None) => return,
                // Whatever it is may pass. The deadline decides when to give up.
                Err(_) => due = Moment::now() + (ttl / 20).min(LONGEST_PAUSE),
            }
        }
    }

    async fn next_doubt(&self, upkeep: Upkeep) {
        let Upkeep::Checks(interval) = upkeep else {
            return self.hints.next().await;
        };
        while timeout(interval, self.hints.next()).await.is_err() && self.hints.are_heard() {}
    }

    async fn check_until_gone(&self, upkeep: Upkeep) {
        loop {
            self.next_doubt(upkeep).await;
            let mut pause = RETRY_PAUSE;
            loop {
                match self.is_gone().await {
                    Ok(false) => break,
                    Ok(true) => return,
                    // The user has lost its rights to the name, so no repeat would tell more.
                    Err(error) if error.kind() == ErrorKind::Permission => break,
                    Err(_) => sleep(pause).await,
                }
                pause = (pause * 2).min(LONGEST_PAUSE);
            }
        }
    }

    async fn is_gone(&self) -> Result<bool> {
        let holding = &self.grant.holding;
        let mut connection = self.grant.client.connection_for(self.grant.ttl);
        match holding.check(&mut connection, Duration::ZERO).await {
            // A user that may not read can ask with a renewal that is too short to move anything.
            Err(error) if error.kind() == ErrorKind::Permission => {
                let renewal = holding.renew(&mut connection, SHORTEST_TTL).await?;
                Ok(matches!(renewal, Renewal::Gone))
            }
            remaining => Ok(remaining?.is_none()),
        }
    }
}

impl Drop for Keeper {
    /// If the runtime has ended, nothing will renew the lease or watch its deadline.
    fn drop(&mut self) {
        self.status.finish(End::Lost(Loss::Overdue));
    }
}
