//! The types of the reports.

use std::time::Duration;

use leasehold_client::Holder;

use crate::rig::*;

#[tokio::test]
async fn holders_waiters_and_past_leases_are_described() {
    let server = Server::start(&[]);
    let client = server.client();
    let session = client.session(HOUR).await.unwrap();
    let reader = client.lock("file").shared().range(-1..9).session(&session);
    let reader = reader.await.unwrap();
    let _writer = tokio::spawn(client.lock("file").ttl(HOUR).wait(HOUR).into_future());
    server.until_it_has("file", (1, 1)).await;

    let info = client.info("file").await.unwrap();
    let (holder, waiter) = (&info.holders[0], &info.waiters[0]);
    assert_eq!(holder.extent.kind, "shared");
    assert_eq!(holder.extent.range, Some(-1..9));
    assert_eq!(holder.session.as_deref(), Some(session.name()));
    assert_eq!(holder.origin.user.as_deref(), Some("default"));
    assert_eq!((waiter.ttl, &waiter.extent.range), (HOUR, &None));
    let blocked = async || client.blocked("*").await.unwrap();
    until("a blocked name", async || !blocked().await.is_empty()).await;
    assert_eq!(blocked().await[0].summary.token, Some(reader.token()));
    let sessions = client.list("session:*").await.unwrap();
    assert_eq!((sessions.len(), sessions[0].tied_count), (1, Some(1)));

    let broken = client.break_lease("file", reader.token(), Some("stuck"));
    assert!(broken.await.unwrap());
    let past = client.history("f*").await.unwrap().remove(0);
    assert_eq!((&*past.event, past.token), ("broken", reader.token()));
    assert_eq!(past.reason.as_deref(), Some("stuck"));
}

#[tokio::test]
async fn keys_of_other_clients_are_described_too() {
    let server = Server::start(&[]);
    let client = server.client();
    server.call::<()>("HSET hash field value");
    let holder = client.info("hash").await.unwrap().holders.remove(0);
    assert_eq!((holder.owner, holder.left), (None, None::<Duration>));
    assert_eq!(client.info("free").await.unwrap().summary.key_type, "none");
}

#[tokio::test]
async fn a_cycle_names_its_waits() {
    let server = Server::start(&[]);
    let client = server.client();
    let (mut ann, mut bob) = (Holder::new(), Holder::new());
    let x = client.lock("x").reentrant(&mut ann).await.unwrap();
    let y = client.lock("y").reentrant(&mut bob).await.unwrap();
    let both_wait = async {
        server.until_it_has("x", (1, 1)).await;
        server.until_it_has("y", (1, 1)).await;
        client.deadlocks().await.unwrap()
    };
    let cycles = tokio::select! {
        _ = client.lock("y").wait(HOUR).reentrant(&mut ann) => panic!("ann's wait ended"),
        _ = client.lock("x").wait(HOUR).reentrant(&mut bob) => panic!("bob's wait ended"),
        cycles = both_wait => cycles,
    };
    let wait = cycles[0].waits.iter().find(|it| it.name == "y").unwrap();
    assert_eq!((&*wait.owner, &*wait.waits_for), (x.owner(), y.owner()));
    assert_eq!((wait.token, cycles[0].length), (Some(y.token()), 2));
}
