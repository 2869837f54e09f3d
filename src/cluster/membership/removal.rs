//! A member finds out that it was removed. Its log may not say so, and the leader no longer calls.

use std::rc::Rc;

use futures_util::future::join_all;
use tokio::time::sleep;

use crate::cluster::inquiry::inquire;
use crate::cluster::peer::Peers;
use crate::cluster::peer::messages::Inquiry;
use crate::cluster::routing::{Route, Routes};
use crate::version::Version;

pub(crate) async fn watch(peers: Rc<Peers>, routes: Rc<Routes>) {
    let timing = peers.consensus.timing;
    loop {
        routes.until(|route| route == Route::Down).await;
        let asking = async {
            loop {
                sleep(timing.election_timeout).await;
                if is_disowned(&peers).await {
                    break;
                }
            }
            routes.is_removed.set(true);
            tracing::warn!("{}", routes.why_down());
            std::future::pending().await
        };
        tokio::select! {
            biased;
            () = routes.until(|route| route != Route::Down) => routes.is_removed.set(false),
            () = asking => {}
        }
    }
}

async fn is_disowned(peers: &Peers) -> bool {
    let (consensus, inquiry) = (&peers.consensus, Inquiry::IsMember(peers.consensus.id));
    if consensus.required_version() == Version::FIRST {
        return false;
    }
    let members = consensus.with_metrics(|metrics| {
        Vec::from_iter(metrics.membership_config.nodes().map(|(id, _)| *id))
    });
    let others = members
        .into_iter()
        .flatten()
        .filter(|id| *id != consensus.id);
    let patience = consensus.timing.network_timeout();
    let verdicts = others.map(|id| inquire::<Option<bool>>(peers, id, &inquiry, patience));
    let verdicts = join_all(verdicts).await;
    verdicts
        .iter()
        .any(|verdict| matches!(verdict, Ok(Some(false))))
}
