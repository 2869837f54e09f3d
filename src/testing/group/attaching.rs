//! A member that has more to say to a new leader than its link carries before a timeout.

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use super::dialogue::{ask, connect, hear};
use super::stories::tell;
use super::world::{World, millis};

const BYTES_PER_MILLI: usize = 300;

/// An inline request could not be so long.
fn taking_millis(time: usize, start: &[&str], end: &[&str]) -> String {
    let long = "x".repeat(time * BYTES_PER_MILLI);
    let words = [start, &[&long], end].concat();
    let bulks = words.iter().map(|it| format!("\r\n${}\r\n{it}", it.len()));
    format!("*{}{}", words.len(), String::from_iter(bulks))
}

/// Moves the leadership over links that are narrow from now on.
async fn hand_over(world: &World, leader: usize, heir: usize) {
    sleep(millis(200)).await;
    world.wires.bytes_per_milli.set(Some(BYTES_PER_MILLI));
    let mut client = connect(world, leader).await;
    client.send(&format!("GROUP.TRANSFER m{heir}")).await;
    world.await_leader(Some(heir)).await;
}

#[test]
fn a_long_request_runs_once_and_holds_up_no_other_connection() {
    for has_run in [false, true] {
        tell(async |world, [leader, gateway, heir]| {
            let (mut heavy, mut light) =
                (connect(world, gateway).await, connect(world, gateway).await);
            let script = ["EVAL", "return redis.call('incr', 'n')", "0"];
            let link = if has_run {
                (leader, gateway)
            } else {
                (gateway, leader)
            };
            world.wires.cut.borrow_mut().insert(link);
            heavy.send(&taking_millis(4000, &script, &[])).await;
            hand_over(world, leader, heir).await;
            let asked = Instant::now();
            assert_eq!(
                ask(&mut light, "EXISTS n").await,
                u8::from(has_run).to_string()
            );
            assert!(asked.elapsed() < millis(1000), "{:?}", asked.elapsed());
            assert_eq!(hear(&mut heavy, 1).await, "1");
            assert_eq!(ask(&mut heavy, "GET n").await, "1");
        });
    }
}

#[test]
fn a_waiter_with_a_long_request_keeps_its_place() {
    // A new leader waits for the first, and serves the other waiter before the second has come.
    for (time, items) in [(400, ["a", "b"]), (4000, ["b", "a"])] {
        tell(async |world, [leader, gateway, heir]| {
            let (mut first, mut second) =
                (connect(world, gateway).await, connect(world, gateway).await);
            let mut pusher = connect(world, heir).await;
            first
                .send(&taking_millis(time, &["BLPOP", "list"], &["60"]))
                .await;
            sleep(millis(50)).await;
            second.send("BLPOP list 60").await;
            hand_over(world, leader, heir).await;
            assert_eq!(ask(&mut pusher, "RPUSH list a b").await, "2");
            for (waiter, item) in [&mut first, &mut second].into_iter().zip(items) {
                assert_eq!(hear(waiter, 1).await, format!("[list {item}]"));
            }
        });
    }
}

#[test]
fn many_short_requests_do_not_make_a_link_seem_silent() {
    tell(async |world, [leader, gateway, heir]| {
        let mut waiters = join_all((0..150).map(|_| connect(world, gateway))).await;
        for waiter in &mut waiters {
            waiter
                .send(&taking_millis(13, &["BLPOP", "list"], &["8"]))
                .await;
        }
        hand_over(world, leader, heir).await;
        for waiter in &mut waiters {
            assert_eq!(hear(waiter, 1).await, "nil");
        }
    });
}
