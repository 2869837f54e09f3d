//! Puts a server together from its flags, and runs it.

mod embedded;
mod flags;
mod max_hold;
mod member;
mod profile;
mod sentinel;
mod systemd;

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use tokio::runtime::{Builder, LocalOptions, LocalRuntime};
use tokio::sync::Semaphore;
use tokio::task::{JoinSet, spawn_local};
use tokio::time::{sleep, timeout};

pub use embedded::Server;
pub(crate) use flags::{Flags, LogFormat};
pub(crate) use member::peer;
pub(crate) use systemd::report_to_systemd;

use crate::budget::Budget;
use crate::clock::{Clock, LeaseClock};
use crate::cluster::Login;
use crate::commands::{Mode, Settings};
use crate::commit::local::{Durable, Policy, Tuning, bypass_directory};
use crate::commit::memory::Memory;
use crate::commit::startup::Storage;
use crate::engine::{self, Commit, Engine, Handle, Message};
use crate::net::{self, Acceptor, Listener, ServerTls};
use crate::reload::Reloader;
use crate::table::Table;
use crate::users::Directory;
use crate::{api, http};
use flags::Durability;

/// How long connections get to send their last replies when the server stops.
const DRAIN: Duration = Duration::from_millis(200);

/// The engine and every connection share one thread: handing work between threads costs more than
/// the work does.
pub(crate) fn runtime() -> Result<LocalRuntime> {
    let mut builder = Builder::new_current_thread();
    Ok(builder
        .enable_all()
        .event_interval(256)
        .build_local(LocalOptions::default())?)
}

/// Serves until `stop` is ready. `started` is called once the stored state is loaded.
pub(crate) async fn serve(
    flags: Flags,
    clock: Arc<dyn Clock>,
    reloader: Reloader,
    started: impl FnOnce(SocketAddr, Handle),
    stop: impl Future<Output = ()> + 'static,
) -> Result<()> {
    ensure!(
        flags.advertise.is_none() || flags.cluster_mode || flags.member.node.is_some(),
        "--advertise needs --node or --cluster-mode: nothing else tells clients an address"
    );
    let users = users(&flags, &reloader)?;
    let certificate_names_user = flags.tls_client_user.is_some();
    let tls = flags.tls_cert.as_deref().zip(flags.tls_key.as_deref());
    let client_ca = flags.tls_client_ca.as_deref();
    let tls = tls.map(|(cert, key)| ServerTls::watch(cert, key, client_ca, &reloader));
    let tls = tls.transpose()?;
    let tcp = Listener::bind_tcp((flags.bind, flags.port).into())?;
    let address = tcp.local_addr()?;
    let unix = flags
        .unix_socket
        .as_deref()
        .map(Listener::unix)
        .transpose()?;
    let listen = |port| Listener::bind_tcp((flags.bind, port).into());
    let api_socket = flags.api_port.map(listen).transpose()?;
    let (max_clients, max_api_clients) = client_limits(&flags)?;

    let client_budget = Budget::new(flags.max_client_memory);
    let (handle, inbox) = engine::channel(client_budget.clone());
    let sync_seconds = Histogram::new(exponential_buckets(0.000_125, 2.0, 16));
    handle.wake_for_new_users(&users);
    let is_guarded = login(&users).needs_password || flags.tls_client_ca.is_some();
    let (page, referrals) = http::Source::new(handle.clone(), users.clone(), is_guarded);
    // HTTP starts first, so that /healthz answers while the log is loading.
    let http = flags.http_port.map(|port| {
        http::start(http::Options {
            address: (flags.bind, port).into(),
            dialling: http::Dialling {
                port: address.port(),
                address: flags.advertise.clone(),
                has_tls: tls.is_some(),
                needs_certificate: client_ca.is_some(),
            },
            certificate_names_user,
            tls: tls.clone(),
            reloader: reloader.clone(),
            handshake_timeout: flags.handshake_timeout,
            source: page.clone(),
            sync_seconds: sync_seconds.clone(),
        })
    });
    let _http = http.transpose()?;

    let (mut table, mut clock) = (Table::default(), LeaseClock::new(clock));
    let settings = Settings {
        mode: match flags.cluster_mode {
            true => Mode::Cluster,
            false => Mode::Standalone,
        },
        users: users.clone(),
        reloader: reloader.clone(),
        strict_del: flags.strict_del,
        max_memory: flags.max_memory,
        max_clients,
        refused_connections: Arc::default(),
        client_budget,
        script_timeout: flags.script_timeout(),
        script_memory: flags.script_memory,
        keyspace_events: flags.notify_keyspace_events,
        port: address.port(),
        watchlist: Arc::new(flags.watchlist()?),
        advertise: flags.advertise.clone(),
        hold_rules: Arc::new(max_hold::rules(&flags.max_hold)?),
    };
    let seats = settings.max_clients as u32;
    let mut acceptor = Acceptor {
        engine: handle,
        seats: Arc::new(Semaphore::new(settings.max_clients)),
        refused: settings.refused_connections.clone(),
        tls,
        users,
        certificate_names_user,
        proxies: flags.proxies()?,
        handshake_timeout: flags.handshake_timeout,
        handler: None,
    };
    let mut listeners = JoinSet::new();
    let member = flags.member.node.as_deref().map(|name| {
        let surroundings = member::Surroundings {
            acceptor: &mut acceptor,
            listeners: &mut listeners,
            address,
            settings: &settings,
            page,
            referrals,
            clock: clock.source().clone(),
            sync_seconds: sync_seconds.clone(),
        };
        member::start(name, &flags, surroundings)
    });
    let member = member.transpose()?;
    let commit = match &member {
        Some(member) => member.commit(),
        None => open_commit(
            &flags,
            &mut table,
            &mut clock,
            &acceptor.engine,
            sync_seconds,
        )?,
    };
    let stop = async move {
        stop.await;
        if let Some(member) = member {
            member.leave().await;
        }
    };
    let acceptor = Rc::new(acceptor);
    for listener in unix.into_iter().chain([Listener::Tcp(tcp)]) {
        listeners.spawn_local(listener.run(acceptor.clone()));
    }
    let api = api_socket.map(|socket| {
        let api = api::acceptor(&acceptor, max_api_clients, flags::listed(&flags.api_host));
        let (seats, scheme) = (
            api.seats.clone(),
            api.tls.as_ref().map_or("http", |_| "https"),
        );
        let address = socket.local_addr()?;
        tracing::info!("locks over HTTP are at {scheme}://{address}/v1/locks");
        listeners.spawn_local(Listener::Tcp(socket).run(Rc::new(api)));
        anyhow::Ok(seats)
    });
    let api_seats = api.transpose()?;
    tracing::info!(
        "Leasehold {} is listening on {address}",
        env!("CARGO_PKG_VERSION")
    );
    if let Some(path) = &flags.unix_socket {
        tracing::info!("the Unix socket is {}", path.display());
    }
    match acceptor.tls.as_ref().map(|tls| tls.get()) {
        Some(tls) if tls.is_valid() => tracing::info!("{tls}"),
        Some(tls) => tracing::warn!("{tls}"),
        None => {}
    }
    started(address, acceptor.engine.clone());

    // In a box, because tokio copies room for a task's output at every poll.
    let mut engine = Box::new(Engine::new(settings, table, clock, commit));
    // A task of its own queues behind the connections, which is what makes batches large.
    let (engine, outcome) = spawn_local(async move {
        let outcome = engine::drive(&mut engine, inbox, stop).await;
        (engine, outcome)
    })
    .await?;
    listeners.shutdown().await;
    if let Err(failure) = outcome {
        let (error, seconds) = (failure.error, failure.linger.as_secs_f64());
        tracing::error!("{error:#}; answering nothing more, and exiting in {seconds:.0} s");
        sleep(failure.linger).await;
        drop(engine);
        return Err(error);
    }
    let _ = timeout(DRAIN, acceptor.seats.acquire_many(seats)).await;
    if let Some(seats) = api_seats {
        let _ = timeout(DRAIN, seats.acquire_many(max_api_clients as u32)).await;
    }
    tracing::info!("stopped");
    Ok(())
}

/// How many Redis clients, and how many HTTP ones. They share any shortage of descriptors.
fn client_limits(flags: &Flags) -> Result<(usize, usize)> {
    let for_api = flags.api_port.map_or(0, |_| flags.max_api_clients as usize);
    let wanted = flags.max_clients as usize + for_api;
    let usable = net::usable_client_limit(wanted)?;
    let for_api = usable * for_api / wanted;
    Ok((usable - for_api, for_api))
}

fn users(flags: &Flags, reloader: &Reloader) -> Result<Directory> {
    let users = Directory::new(flags.password.as_deref());
    if let Some(path) = &flags.password_file {
        users.follow_password_file(path, reloader)?;
    }
    let may_be_open = flags.tls_client_ca.is_some()
        || flags.bind.to_canonical().is_loopback()
        || flags.allow_no_password;
    if let Some(path) = &flags.users_file {
        users.follow_users_file(path, may_be_open, reloader)?;
    }
    ensure!(
        may_be_open || login(&users).needs_password,
        "anyone who can reach {} could break every lock: set --password, --password-file, \
         --users-file or --tls-client-ca, or pass --allow-no-password",
        flags.bind
    );
    Ok(users)
}

/// No reload changes this.
fn login(users: &Directory) -> Login {
    let users = users.current();
    Login {
        needs_password: users.is_from_file || users.on_arrival(None).is_none(),
        has_users_file: users.is_from_file,
    }
}

fn open_commit(
    flags: &Flags,
    table: &mut Table,
    clock: &mut LeaseClock,
    engine: &Handle,
    sync_seconds: Histogram,
) -> Result<Box<dyn Commit>> {
    if flags.durability == Durability::Memory {
        bypass_directory(&flags.dir);
        return Ok(Box::new(Memory::new(table, clock, flags.start_wait)));
    }
    let policy = Policy {
        sync_every_write: flags.durability == Durability::Sync,
        max_recovery_wait: flags.max_recovery_wait,
        start_wait: flags.start_wait,
        tuning: Tuning::DEFAULT,
    };
    let engine = engine.clone();
    let wake = Arc::new(move || _ = engine.send(Message::Wake));
    let storage = Storage::open(&flags.dir, wake, sync_seconds)?;
    Ok(Box::new(Durable::open(storage, policy, table, clock)?))
}
