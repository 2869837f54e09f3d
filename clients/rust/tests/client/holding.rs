//! Holders, sessions, waits, and what they cost.

use std::future::pending;
use std::time::Duration;

use leasehold_client::{Client, ErrorKind, Holder, Loss};

use crate::relay::Relay;
use crate::rig::*;

#[tokio::test]
async fn a_thousand_leases_take_two_connections_and_each_hears_of_its_end() {
    let server = Server::start(&[]);
    let relay = Relay::to(&server).await;
    let mut leases = Vec::new();
    for number in 0..1000 {
        let lock = relay.client.lock(format!("job:{number}"));
        leases.push(lock.ttl(HOUR).await.unwrap());
    }
    server.call::<()>("FLUSHALL");
    for lease in &leases {
        assert_eq!(soon(lease.lost()).await, Loss::Gone);
    }
    assert_eq!(relay.connections_made(), 2);
}

#[tokio::test]
async fn a_wait_keeps_its_place_when_it_moves_to_a_new_connection() {
    let server = Server::start(&[]);
    let relay = Relay::to(&server).await;
    server.call::<u64>("LOCK.ACQUIRE job other 3600000");
    let first = tokio::spawn(relay.client.lock("job").wait(Duration::MAX).into_future());
    server.until_it_has("job", (1, 1)).await;
    let (url, made) = (server.url(), relay.connections_made());
    // This one never moves, so it would be first if the other went to the back.
    std::thread::spawn(move || {
        use leasehold_client::redis::{Client, cmd};
        let mut connection = Client::open(url)?.get_connection()?;
        let words = ("job", "second", 1000, "WAIT", 100_000);
        cmd("LOCK.ACQUIRE").arg(words).exec(&mut connection)
    });
    server.until_it_has("job", (1, 2)).await;
    until("the next slice", async || relay.connections_made() > made).await;
    until("the old connection to close", async || {
        relay.connections_ended() > 0
    })
    .await;
    server.call::<u64>("LOCK.RELEASE job other");
    let lease = soon(first).await.unwrap().unwrap();
    let info = server.client().info("job").await.unwrap();
    assert_eq!(info.holders[0].token, lease.token());
    assert_eq!(info.waiters[0].owner, "second");
}

#[tokio::test]
async fn waits_past_the_limit_poll_and_are_served_all_the_same() {
    let server = Server::start(&[]);
    let client = Client::builder().url(&server.url()).max_waits(1);
    let client = client.build().unwrap();
    server.call::<u64>("LOCK.ACQUIRE a other 3600000 ALSO b");
    let _queued = tokio::spawn(client.lock("a").wait(HOUR).into_future());
    server.until_it_has("a", (1, 1)).await;
    let polling = tokio::spawn(client.lock("b").wait(HOUR).into_future());
    until("a poll", async || {
        let info = client.info("b").await.unwrap();
        assert_eq!(info.waiters, []);
        info.since_try.is_some()
    })
    .await;
    server.call::<()>("DEL b");
    assert!(soon(polling).await.unwrap().unwrap().held());
}

#[tokio::test]
async fn only_the_same_holder_reenters_and_the_last_guard_releases() {
    let server = Server::start(&[]);
    let client = server.client();
    let (mut holder, mut other) = (Holder::new(), Holder::new());
    let job = || client.lock("job").ttl(HOUR);
    let outer = job().reentrant(&mut holder).await.unwrap();
    let inner = job().reentrant(&mut holder).await.unwrap();
    assert_eq!(outer.token(), inner.token());
    let busy = [job().await, job().reentrant(&mut other).await];
    assert_eq!(busy.map(kind), [ErrorKind::NotAcquired; 2]);
    let shared = job().shared().reentrant(&mut holder).await;
    assert_eq!(kind(shared), ErrorKind::Invalid);

    outer.release().await.unwrap();
    assert!(inner.check().await.unwrap());
    inner.release().await.unwrap();
    assert!(!server.call::<bool>("EXISTS job"));
}

#[tokio::test]
async fn a_holder_never_has_one_owner_on_a_name_twice() {
    let server = Server::start(&[]);
    let (client, mut holder) = (server.client(), Holder::new());
    let kept = client.lock("a").reentrant(&mut holder).await.unwrap();
    let first = client.lock("b").reentrant(&mut holder).await.unwrap();
    assert_eq!(first.owner(), kept.owner());
    first.release().await.unwrap();
    let second = client.lock("b").reentrant(&mut holder).await.unwrap();
    assert_ne!(second.owner(), kept.owner());
}

#[tokio::test]
async fn holders_that_would_wait_for_one_another_are_refused() {
    let server = Server::start(&[]);
    let (client, mut ann, mut bob) = (server.client(), Holder::new(), Holder::new());
    let _x = client.lock("x").reentrant(&mut ann).await.unwrap();
    let y = client.lock("y").reentrant(&mut bob).await.unwrap();
    let bobs_part = async {
        server.until_it_has("y", (1, 1)).await;
        let x = client.lock("x").wait(HOUR).no_deadlock();
        assert_eq!(kind(x.reentrant(&mut bob).await), ErrorKind::Deadlock);
        drop(y);
    };
    let anns_part = client.lock("y").wait(HOUR).reentrant(&mut ann);
    let (lease, ()) = soon(async { tokio::join!(anns_part, bobs_part) }).await;
    assert!(lease.unwrap().held());
}

#[tokio::test]
async fn a_lost_lease_drops_its_work_and_says_so_at_its_release() {
    let server = Server::start(&[]);
    let (client, mut holder) = (server.client(), Holder::new());
    let both = || client.lock_all(["a", "b"]).ttl(HOUR);
    let lease = both().reentrant(&mut holder).await.unwrap();
    assert_eq!(lease.while_held(async { 7 }).await, Ok(7));
    server.call::<()>("DEL b");
    let work = lease.while_held(pending::<()>());
    assert_eq!(soon(work).await, Err(Loss::Gone));
    assert_eq!(kind(both().reentrant(&mut holder).await), ErrorKind::Lost);
    assert_eq!(kind(lease.release().await), ErrorKind::Lost);
    assert!(!server.call::<bool>("EXISTS a"));
}

#[tokio::test]
async fn a_blocked_runtime_cannot_hide_a_loss() {
    let server = Server::start(&[]);
    let ttl = Duration::from_secs(2);
    let lease = server.client().lock("job").ttl(ttl).await.unwrap();
    let work = lease.while_held(async { std::thread::sleep(ttl) });
    assert_eq!(work.await, Err(Loss::Overdue));
}

#[tokio::test]
async fn a_dropped_session_ends_its_leases_and_its_waits_at_once() {
    let server = Server::start(&[]);
    let client = server.client();
    let session = client.session(HOUR).await.unwrap();
    let tied = client.lock("job").session(&session).await.unwrap();
    let wait = client.lock("job").session(&session).wait(HOUR);
    let wait = tokio::spawn(wait.into_future());
    server.until_it_has("job", (1, 1)).await;
    drop(session);
    assert!(!tied.held());
    assert_eq!(tied.lost().await, Loss::SessionEnded);
    assert_eq!(kind(soon(wait).await.unwrap()), ErrorKind::SessionEnded);
    server.until_it_has("job", (0, 0)).await;
}

#[tokio::test]
async fn a_sessions_lease_with_a_cap_is_lost_by_that_cap() {
    let server = Server::start(&[]);
    let client = server.client();
    let session = client.session(HOUR).await.unwrap();
    let tied = client.lock("job").session(&session);
    let tied = tied.max_hold(Duration::from_secs(4)).await.unwrap();
    assert_eq!(soon(tied.lost()).await, Loss::Capped);
    assert!(session.held());
}

#[tokio::test]
async fn requests_that_make_no_sense_are_not_sent() {
    let server = Server::start(&[]);
    let relay = Relay::to(&server).await;
    let client = &relay.client;
    for request in [
        client.lock(""),
        client.lock_all([""; 0]),
        client.lock("a").ttl(Duration::ZERO),
        client.lock("a").ttl(Duration::MAX),
        client.lock("a").max_hold(Duration::ZERO),
        client.lock("a").range(3..3),
        client.lock_all(["a", "b"]).range(1..3),
        client.semaphore("a", 0),
        client.semaphore("a", 2).units(3),
        client.semaphore("a", 2).shared(),
    ] {
        assert_eq!(kind(request.await), ErrorKind::Invalid);
    }
    assert_eq!(relay.connections_made(), 0);
}
