//! Futures and guards that are dropped.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use leasehold_client::{ErrorKind, Loss};
use tokio::runtime::Builder;
use tokio::time::sleep;

use crate::relay::Relay;
use crate::rig::*;

/// Drops the future when it is woken after this many polls, unless it has ended.
async fn cut_short<T>(future: impl IntoFuture<Output = T>, mut polls: usize) -> Option<T> {
    let mut future = pin!(future.into_future());
    poll_fn(|context| match polls.checked_sub(1) {
        None => Poll::Ready(None),
        Some(left) => {
            polls = left;
            future.as_mut().poll(context).map(Some)
        }
    })
    .await
}

#[tokio::test]
async fn a_request_that_is_dropped_at_any_step_leaves_nothing_held() {
    let server = Server::start(&[]);
    for polls in 0..100 {
        let client = server.client();
        let lease = cut_short(client.lock("job").ttl(HOUR), polls).await;
        let is_done = lease.map(Result::unwrap).is_some();
        client.flush().await;
        assert!(!server.call::<bool>("EXISTS job"), "after {polls} polls");
        if is_done {
            // One was dropped with its grant on the way.
            let stats: String = server.call("INFO commandstats");
            return assert!(!stats.contains("lock.acquire:calls=1,"), "{stats}");
        }
    }
    panic!("it was never granted");
}

#[tokio::test]
async fn a_grant_to_a_dropped_wait_whose_end_the_server_has_not_seen_is_given_back() {
    let server = Server::start(&[]);
    let relay = Relay::to(&server).await;
    server.call::<u64>("LOCK.ACQUIRE job other 3600000");
    let wait = tokio::spawn(relay.client.lock("job").ttl(HOUR).wait(HOUR).into_future());
    server.until_it_has("job", (1, 1)).await;
    relay.stall_newest();
    wait.abort();
    // Past the time for which any dropped request is followed up.
    sleep(Duration::from_secs(4)).await;
    server.until_it_has("job", (1, 1)).await;
    server.call::<u64>("LOCK.RELEASE job other");
    server.until_it_has("job", (0, 0)).await;
}

#[tokio::test]
async fn a_dropped_request_that_arrives_after_its_release_is_given_back() {
    let server = Server::start(&[]);
    let relay = Relay::to(&server).await;
    let url = format!("{},{}", relay.url, server.url());
    let builder = leasehold_client::Client::builder().url(&url);
    let client = builder.timeout(Duration::from_millis(500)).build().unwrap();
    client.info("job").await.unwrap();
    relay.stall_newest();
    // Its first copy stalls, and the second is granted.
    let lease = client.lock("job").ttl(HOUR).await.unwrap();
    lease.release().await.unwrap();
    relay.resume();
    until("the late copy", async || {
        (server.call::<String>("INFO commandstats")).contains("lock.acquire:calls=2,")
    })
    .await;
    server.until_it_has("job", (0, 0)).await;
}

#[tokio::test]
async fn a_copy_of_a_reservation_that_arrives_after_the_sale_is_given_back() {
    let server = Server::start(&[]);
    let relay = Relay::to(&server).await;
    let url = format!("{},{}", relay.url, server.url());
    let builder = leasehold_client::Client::builder().url(&url);
    let client = builder.timeout(Duration::from_millis(500)).build().unwrap();
    server.call::<()>("LOCK.STOCK seats SET 5");
    client.info("seats").await.unwrap();
    relay.stall_newest();
    let cart = client.reserve("seats", 2, HOUR, Duration::ZERO).await;
    let mut cart = cart.unwrap();
    cart.commit().await.unwrap();
    relay.resume();
    until("the late copy", async || {
        (server.call::<String>("INFO commandstats")).contains("lock.acquire:calls=2,")
    })
    .await;
    server.until_it_has("seats", (0, 0)).await;
    assert_eq!(server.call::<(u8, u8)>("LOCK.STOCK seats"), (3, 3));
}

#[tokio::test]
async fn a_resize_does_not_call_a_sale_lost() {
    let server = Server::start(&[]);
    let client = server.client();
    client.set_stock("seats", 5).await.unwrap();
    let cart = client.reserve("seats", 2, HOUR, Duration::ZERO).await;
    let mut cart = cart.unwrap();
    assert!(cut_short(cart.commit(), 1).await.is_none());
    assert_eq!(kind(cart.resize(3).await), ErrorKind::Invalid);
    cart.commit().await.unwrap();
    assert_eq!(kind(cart.resize(3).await), ErrorKind::Invalid);
    assert_eq!(server.call::<(u8, u8)>("LOCK.STOCK seats"), (3, 3));
}

#[tokio::test]
async fn dropped_guards_and_dropped_releases_are_done_by_a_flush() {
    let server = Server::start(&[]);
    let client = server.client();
    client.set_stock("seats", 5).await.unwrap();
    let cart = client.reserve("seats", 2, HOUR, Duration::ZERO).await;
    let several = client.lock_all(["a", "b"]).ttl(HOUR).await.unwrap();
    let lease = client.lock("c").ttl(HOUR).await.unwrap();
    let lost = lease.lost();
    let mut release = Box::pin(lease.release());
    assert!(futures_util::FutureExt::now_or_never(&mut release).is_none());
    std::thread::spawn(|| drop(several)).join().unwrap();
    drop((cart.unwrap(), release));
    client.flush().await;
    assert_eq!(server.call::<u8>("EXISTS a b c"), 0);
    assert_eq!(server.call::<(u8, u8)>("LOCK.STOCK seats"), (5, 5));
    assert!(futures_util::FutureExt::now_or_never(lost).is_none());
}

#[tokio::test]
async fn a_dropped_commit_can_be_asked_again_and_sells_once() {
    let server = Server::start(&[]);
    let client = server.client();
    client.set_stock("seats", 5).await.unwrap();
    let cart = client.reserve("seats", 2, HOUR, Duration::ZERO).await;
    let mut cart = cart.unwrap();
    assert_eq!(kind(cart.resize(6).await), ErrorKind::NoRoom);
    assert!(cut_short(cart.resize(4), 1).await.is_none());
    assert_eq!(cart.units(), 2);
    assert!(cut_short(cart.commit(), 1).await.is_none());
    assert_eq!(server.call::<(u8, u8)>("LOCK.STOCK seats"), (3, 3));
    assert_eq!(cart.commit().await.unwrap(), cart.token());
    cart.release().await.unwrap();
    assert_eq!(server.call::<(u8, u8)>("LOCK.STOCK seats"), (3, 3));
}

#[tokio::test]
async fn a_dropped_observation_loses_no_change() {
    let server = Server::start(&[]);
    let client = server.client();
    let mut observer = client.observe("leader");
    assert_eq!(observer.next().await.unwrap(), None);
    let brief = tokio::time::timeout(Duration::from_millis(50), observer.next());
    assert!(brief.await.is_err());
    let term = client.campaign("leader", "web 1").await.unwrap();
    let leader = soon(observer.next()).await.unwrap().unwrap();
    assert_eq!((leader.token, &*leader.value), (term.token(), "web 1"));
    assert_eq!(leader.owner, term.owner());
}

#[test]
fn a_lease_whose_runtime_has_ended_is_lost_and_the_client_goes_on() {
    let server = Server::start(&[]);
    let client = server.client();
    let runtime = || Builder::new_current_thread().enable_all().build().unwrap();
    let lease = runtime().block_on(client.lock("a").ttl(HOUR).into_future());
    let lease = lease.unwrap();
    assert!(!lease.held());
    runtime().block_on(async {
        assert_eq!(lease.lost().await, Loss::Overdue);
        let next = client.lock("b").ttl(HOUR).await.unwrap();
        server.call::<()>("DEL b");
        assert_eq!(soon(next.lost()).await, Loss::Gone);
    });
}

#[test]
fn a_sessions_lease_is_checked_when_the_runtime_of_the_subscription_has_ended() {
    let server = Server::start(&[]);
    let client = server.client();
    let runtime = || Builder::new_current_thread().enable_all().build().unwrap();
    let (first, second) = (runtime(), runtime());
    let _starts_the_subscription = first.block_on(client.lock("a").ttl(HOUR).into_future());
    let (_session, tied) = second.block_on(async {
        let session = client.session(Duration::from_secs(20)).await.unwrap();
        let tied = client.lock("job").session(&session).await.unwrap();
        (session, tied)
    });
    first.block_on(async {
        let channels = || server.call::<Vec<String>>("PUBSUB CHANNELS *:job:*");
        until("the subscription", async || !channels().is_empty()).await;
        sleep(Duration::from_millis(100)).await;
    });
    drop(first);
    second.block_on(async {
        // Time for the check that follows a subscription.
        sleep(Duration::from_millis(500)).await;
        server.call::<()>("DEL job");
        assert_eq!(soon(tied.lost()).await, Loss::Gone);
    });
}
