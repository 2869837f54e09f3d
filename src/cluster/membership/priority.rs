//! A leader makes way for a voter with a higher `--priority`, once that one has kept up for a while.
//! One with no users file does the same for a voter that has one.
//!
//! Elections ignore priorities, so the preferred member's absence never delays one.

use std::collections::BTreeMap;
use std::rc::Rc;

use tokio::time::{Instant, sleep};

use super::changes::{Changes, metrics, voters};
use crate::cluster::peer::Peers;
use crate::cluster::routing::{Route, Routes};
use crate::cluster::survey::Survey;
use crate::commit::raft::types::NodeId;
use crate::engine::GroupChange;

/// Each offer doubles a member's next probation, this often at most.
const MOST_DOUBLINGS: u32 = 7;

pub(crate) async fn run(
    peers: Rc<Peers>,
    routes: Rc<Routes>,
    survey: Rc<Survey>,
    changes: Rc<Changes>,
) {
    let (raft, timing) = (peers.consensus.raft.wait().await, peers.consensus.timing);
    let forgotten_after = timing.probation() * (4 << MOST_DOUBLINGS);
    let mut sound_since = BTreeMap::<NodeId, Instant>::new();
    // How often each was offered the group, and when last. One that loses it again must wait longer.
    let mut offers = BTreeMap::<NodeId, (u32, Instant)>::new();
    loop {
        if routes.current() != Route::Here {
            sound_since.clear();
            routes.until(|route| route == Route::Here).await;
        }
        let (metrics, now) = (metrics(raft), Instant::now());
        let (voters, mut betters) = (voters(&metrics), survey.health(&metrics).members);
        let own_rank = survey.rank(peers.consensus.id);
        betters.retain(|member| {
            member.has_caught_up && survey.rank(member.id) > own_rank && voters.contains(&member.id)
        });
        let since = |id| (id, sound_since.get(&id).copied().unwrap_or(now));
        sound_since = betters.iter().map(|member| since(member.id)).collect();
        offers.retain(|_, (_, last)| now - *last < forgotten_after);

        let offered = |id| offers.get(&id).map_or(0, |(count, _)| *count);
        betters.retain(|member| {
            let probation = timing.probation() * (1 << offered(member.id).min(MOST_DOUBLINGS));
            now - sound_since[&member.id] >= probation
        });
        if let Some(heir) = betters
            .into_iter()
            .max_by_key(|member| survey.rank(member.id))
            && !changes.is_running()
        {
            tracing::info!("{} has a higher priority or the users file", heir.name);
            offers.insert(heir.id, (offered(heir.id) + 1, now));
            sound_since.clear();
            let heir = Some(heir.name);
            changes.ask(GroupChange::Transfer { heir });
        }
        sleep(timing.heartbeat()).await;
    }
}
