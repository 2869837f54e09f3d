//! The flags of a member of a group, and putting one together.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::BoolishValueParser;
use prometheus_client::metrics::histogram::Histogram;
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::{JoinSet, spawn_local};

use super::flags::{Durability, Flags};
use super::{profile, sentinel};
use crate::clock::Clock;
use crate::cluster::{Node, Options, Tcp};
use crate::commands::Settings;
use crate::commands::{member_address, member_name};
use crate::commit::raft::types::Member;
use crate::commit::raft::{self, Timing, Tuning};
use crate::commit::startup::Storage;
use crate::duration;
use crate::http::{Referral, Source};
use crate::net::{Acceptor, Listener, StallGuard};
use crate::secret::Secrets;

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Group")]
pub(crate) struct MemberFlags {
    /// Be the member of a replicated group that has this name in --cluster
    #[arg(long, env = "LEASEHOLD_NODE", value_name = "NAME", value_parser = member_name)]
    #[arg(requires_all = ["cluster", "cluster_secret_file"])]
    pub node: Option<String>,

    /// Every member's name and peer address. This member listens for peers on the port of its own
    #[arg(long, env = "LEASEHOLD_CLUSTER", value_name = "NAME=HOST:PORT,...")]
    #[arg(value_parser = peers, requires = "node")]
    cluster: Option<BTreeMap<String, String>>,

    /// A file that holds the secret that all members share, of 16 characters or more. While it is being changed, the old and the new one, each on a line
    #[arg(long, env = "LEASEHOLD_CLUSTER_SECRET_FILE", value_name = "PATH")]
    #[arg(requires = "node")]
    cluster_secret_file: Option<PathBuf>,

    /// Answer as a Redis Sentinel on this port, for the name `leasehold`
    #[arg(
        long,
        env = "LEASEHOLD_SENTINEL_PORT",
        value_name = "N",
        requires = "node"
    )]
    sentinel_port: Option<u16>,

    /// The port that clients are told for this member's sentinel, on the host of --advertise [default: --sentinel-port]
    #[arg(long, env = "LEASEHOLD_ADVERTISE_SENTINEL_PORT", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..), requires = "sentinel_port")]
    advertise_sentinel_port: Option<u16>,

    /// How long a leader may be silent before it is replaced. Give every member the same, and at
    /// least 12 round trips [default: 600ms]
    #[arg(long, env = "LEASEHOLD_ELECTION_TIMEOUT", value_name = "TIME")]
    #[arg(value_parser = election_timeout, requires = "node")]
    election_timeout: Option<Duration>,

    /// Members with a higher priority lead when they can [default: 0]
    #[arg(long, env = "LEASEHOLD_PRIORITY", value_name = "N")]
    #[arg(allow_negative_numbers = true, requires = "node")]
    priority: Option<i32>,

    /// Do what `leasehold cluster init` does, once all of --cluster run. It needs a --start-wait
    #[arg(long, env = "LEASEHOLD_AUTO_INIT", value_parser = BoolishValueParser::new())]
    #[arg(requires = "node")]
    auto_init: bool,
}

impl MemberFlags {
    pub(super) fn timing(&self) -> Timing {
        let chosen = |election_timeout| Timing { election_timeout };
        self.election_timeout.map_or(Timing::DEFAULT, chosen)
    }
}

fn election_timeout(text: &str) -> Result<Duration, String> {
    let (time, allowed) = (duration::server_flag(text)?, Timing::ELECTION_TIMEOUTS);
    match allowed.contains(&time) {
        true => Ok(time),
        false => Err(format!(
            "expected {:?} to {:?}",
            allowed.start(),
            allowed.end()
        )),
    }
}

pub(crate) fn peer(text: &str) -> Result<(String, String), &'static str> {
    let (name, address) = text.split_once('=').ok_or("expected NAME=HOST:PORT")?;
    Ok((member_name(name.trim())?, member_address(address.trim())?))
}

fn peers(text: &str) -> Result<BTreeMap<String, String>, String> {
    let mut peers = BTreeMap::new();
    for listed in text
        .split(',')
        .map(str::trim)
        .filter(|peer| !peer.is_empty())
    {
        let (name, address) = peer(listed)?;
        if peers.contains_key(&name) || peers.values().any(|other| *other == address) {
            return Err(format!(
                "{name} repeats the name or the address of another member"
            ));
        }
        peers.insert(name, address);
    }
    Ok(peers)
}

/// What a member shares with the rest of the server.
pub(super) struct Surroundings<'a> {
    pub acceptor: &'a mut Acceptor,
    pub listeners: &'a mut JoinSet<()>,
    pub address: SocketAddr,
    pub settings: &'a Settings,
    pub page: Arc<Source>,
    pub referrals: UnboundedReceiver<Referral>,
    pub clock: Arc<dyn Clock>,
    pub sync_seconds: Histogram,
}

/// Starts the member and its listeners, and makes the acceptor lead to it.
pub(super) fn start(name: &str, flags: &Flags, server: Surroundings) -> Result<Rc<Node>> {
    let (group, acceptor) = (&flags.member, server.acceptor);
    ensure!(
        flags.durability != Durability::Memory,
        "a member of a group syncs every write, so it cannot run with --durability memory"
    );
    ensure!(
        !group.auto_init || !flags.start_wait.is_zero(),
        "with --auto-init, a group that lost every directory would form again and grant locks \
         that are still held. Set --start-wait to your longest lease"
    );
    let secret_file = group
        .cluster_secret_file
        .as_deref()
        .expect("--node requires it");
    let secrets = Secrets::watch(secret_file, &server.settings.reloader)?;
    let founders = group.cluster.as_ref().expect("--node requires it");
    let address = founders
        .get(name)
        .with_context(|| format!("--cluster does not list {name}"))?;
    let (host, port) = address.rsplit_once(':').expect("it was checked");
    let is_loopback = |ip: IpAddr| ip.to_canonical().is_loopback();
    ensure!(
        !is_loopback(flags.bind)
            || host
                .trim_matches(['[', ']'])
                .parse()
                .ok()
                .is_none_or(is_loopback),
        "peers dial {address}, but this member listens only on {}. Set --bind",
        flags.bind
    );
    let listen = |port| Listener::bind_tcp((flags.bind, port).into());
    let (peers, sentinel) = (
        listen(port.parse()?)?,
        group.sentinel_port.map(listen).transpose()?,
    );
    let sentinel_address = sentinel
        .as_ref()
        .map(|port| port.local_addr())
        .transpose()?;
    let own_address = || format!("{host}:{}", server.address.port());
    let me = Member {
        name: name.into(),
        address: address.clone(),
        advertise: flags.advertise.clone().unwrap_or_else(own_address),
        sentinel_port: sentinel_address
            .map(|address| group.advertise_sentinel_port.unwrap_or(address.port())),
    };
    let is_mapped = !me
        .advertise
        .ends_with(&format!(":{}", server.address.port()));
    if is_mapped && sentinel.is_some() && group.advertise_sentinel_port.is_none() {
        tracing::warn!(
            "--advertise names another port than --port. If the sentinel's port is mapped too, \
             set --advertise-sentinel-port"
        );
    }
    let tcp = Rc::new(Tcp::new(flags.tls_cert.is_some())?);
    let clock = server.clock;
    let disk_moved = Arc::new(Notify::new());
    let notifier = disk_moved.clone();
    let wake = Arc::new(move || notifier.notify_one());
    let timing = group.timing();
    let (own_flags, settings) = (flags.clone(), server.settings.clone());
    let priority = group.priority.unwrap_or(0);
    let node = Node::start(Options {
        me,
        founders: founders.clone(),
        secrets,
        start_wait: flags.start_wait,
        transport: tcp.clone(),
        seats: acceptor.seats.clone(),
        login: super::login(&acceptor.users),
        handshake_timeout: acceptor.handshake_timeout,
        auto_init: group.auto_init,
        profile: Box::new(move || profile::of(&own_flags, &settings, priority)),
        page: Box::new(move |request| Box::pin(server.page.clone().answer_follower(request))),
        raft: raft::Options {
            random: rand::random(),
            timing,
            tuning: Tuning::DEFAULT,
            clock: clock.clone(),
            engine: acceptor.engine.clone(),
            storage: Storage::open(&flags.dir, wake, server.sync_seconds)?,
            disk_moved,
        },
    })?;

    tracing::info!("this is the member {name}; its peer port is {port}");
    let serving = node.clone();
    let serve = async move |channel, place| serving.serve_peer(channel, place).await;
    let listening = tcp.listen(peers, timing.network_timeout(), serve);
    server.listeners.spawn_local(listening);
    if let Some((listener, address)) = sentinel.zip(sentinel_address) {
        let acceptor = sentinel::start(node.commit(), server.settings, clock, timing, acceptor);
        server
            .listeners
            .spawn_local(Listener::Tcp(listener).run(Rc::new(acceptor)));
        tracing::info!("the sentinel is on {address}");
    }
    spawn_local(refer_to_leader(node.clone(), server.referrals));
    acceptor.handler = Some(Rc::new(StallGuard::new(node.router.clone())));
    Ok(node)
}

async fn refer_to_leader(node: Rc<Node>, mut referrals: UnboundedReceiver<Referral>) {
    while let Some(referral) = referrals.recv().await {
        let node = node.clone();
        let ask = async move |request, patience| node.ask_leader(request, patience).await;
        spawn_local(referral.deliver(ask));
    }
}
