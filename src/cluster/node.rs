//! Puts one member together from its parts, and starts their tasks.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use tokio::sync::Semaphore;
use tokio::task::spawn_local;

use super::forwarding::{Clients, Router};
use super::inbound::Inbound;
use super::inquiry::{Answerer, PageAnswerer, inquire};
use super::membership::{Changes, priority, removal, upkeep};
use super::peer::messages::{Inquiry, Login, Profile};
use super::peer::transport::{Channel, Transport};
use super::peer::{Network, Peers};
use super::report::GroupView;
use super::routing::{Route, Routes};
use super::survey::Survey;
use crate::commit::raft::types::Member;
use crate::commit::raft::{self, Consensus, Replicated};
use crate::engine::Commit;
use crate::reload::Live;
use crate::secret::Secrets;
use crate::version::Version;

pub(crate) struct Options {
    pub me: Member,
    /// Where to look for members, by name. `cluster init` forms a group of these.
    pub founders: BTreeMap<String, String>,
    /// A peer must have one of them.
    pub secrets: Live<Secrets>,
    pub start_wait: Duration,
    pub transport: Rc<dyn Transport>,
    /// Forwarded clients take these, like any other.
    pub seats: Arc<Semaphore>,
    pub login: Login,
    pub handshake_timeout: Duration,
    /// Whether to form the group without being asked.
    pub auto_init: bool,
    /// Asked each time, because the password can change.
    pub profile: Box<dyn Fn() -> Profile>,
    pub page: PageAnswerer,
    pub raft: raft::Options,
}

pub(crate) struct Node {
    pub consensus: Rc<Consensus>,
    /// The way in for this member's own clients.
    pub router: Router,
    peers: Rc<Peers>,
    routes: Rc<Routes>,
    inbound: Inbound,
    view: Rc<GroupView>,
}

impl Node {
    /// Opens the directory and starts the member's tasks.
    pub(crate) fn start(options: Options) -> Result<Rc<Self>> {
        let clients = Clients {
            engine: options.raft.engine.clone(),
            seats: options.seats,
            login: options.login,
            handshake_timeout: options.handshake_timeout,
        };
        let consensus = Rc::new(Consensus::open(&options.me.name, options.raft)?);
        let peers = Rc::new(Peers::new(
            consensus.clone(),
            options.me,
            options.founders.clone(),
            options.secrets,
            options.start_wait,
            options.auto_init,
            options.transport,
        ));
        let routes = Rc::new(Routes::new(consensus.clone()));
        let changes = Rc::new(Changes::new(
            peers.clone(),
            routes.clone(),
            options.founders,
        ));
        match consensus.group() {
            None if options.auto_init => drop(spawn_local(changes.clone().auto_init())),
            None => tracing::warn!("{}", routes.why_down()),
            Some(_) if options.start_wait.is_zero() => {}
            Some(_) => {
                tracing::info!("--start-wait does not apply, because this member's group is formed")
            }
        }
        let survey = Rc::new(Survey::new(options.profile, peers.clone(), routes.clone()));
        let router = Router::new(peers.clone(), routes.clone(), clients);

        let (running, network) = (consensus.clone(), Network::new(peers.clone()));
        spawn_local(async move { running.run(network).await });
        spawn_local(routes.clone().follow());
        spawn_local(upkeep::run(peers.clone(), routes.clone(), changes.clone()));
        spawn_local(survey.clone().run());
        spawn_local(removal::watch(peers.clone(), routes.clone()));
        spawn_local(priority::run(
            peers.clone(),
            routes.clone(),
            survey.clone(),
            changes.clone(),
        ));
        let answerer = Answerer {
            routes: routes.clone(),
            survey: survey.clone(),
            peers: peers.clone(),
            changes: changes.clone(),
            page: options.page,
        };
        Ok(Rc::new(Self {
            consensus,
            peers: peers.clone(),
            routes: routes.clone(),
            inbound: Inbound::new(peers.clone(), router.clone(), answerer),
            router,
            view: Rc::new(GroupView::new(peers, routes, changes, survey)),
        }))
    }

    pub(crate) fn commit(&self) -> Box<dyn Commit> {
        let replica = self.consensus.replica.clone();
        Box::new(Replicated::new(replica, self.view.clone()))
    }

    /// Serves another member's connection to its end. `place` is dropped once that member has
    /// proved the secret.
    pub(crate) async fn serve_peer(&self, channel: Channel, place: impl Sized) -> Result<()> {
        self.inbound.serve(channel, place).await
    }

    /// Passes a question of this member's status page to the leader's [`PageAnswerer`].
    pub(crate) async fn ask_leader(
        &self,
        question: Vec<u8>,
        patience: Duration,
    ) -> Result<Vec<u8>> {
        let route = self.routes.current();
        let Route::Leader(leader) = route else {
            bail!("this member follows no leader");
        };
        ensure!(
            self.consensus.replica.version.get() > Version::FIRST,
            "only the leader's page shows locks until every member is upgraded"
        );
        let inquiry = Inquiry::Page(question);
        tokio::select! {
            biased;
            answer = inquire(&self.peers, leader, &inquiry, patience) => answer,
            () = self.routes.until(|now| now != route) => bail!("the leader has changed"),
        }
    }

    /// Prepares for a stop. The engine must go on running until this returns.
    pub(crate) async fn leave(&self) {
        self.router.gateway.stop().await;
        self.consensus.leave().await;
    }
}
