//! A bystander's latency while the server does something large.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::MILLION;
use crate::connection::Connection;
use crate::load::hold;
use crate::options::Options;
use crate::process::{patiently, wait_until};
use crate::report::{Against, Results, Section, Target, with_commas};
use crate::request::fresh_numbers;
use crate::server::{Contender, Server};
use crate::stats::{Latency, interleave};
use crate::workload::{Cycle, MINUTE, NAME, set_nx};

/// Between the bystander's requests, so that it does not take a core to itself.
const PAUSE: Duration = Duration::from_micros(100);
/// Small, so that the bystander waits for the server's own pauses more than for our batches.
const FILL_DEPTH: usize = 100;
/// The bystander starts this long before the leases end.
const LEAD: Duration = Duration::from_millis(20);

/// Each with the most that p99.9 may be, as a multiple of Redis's.
const EVENTS: [(&str, f64); 3] = [
    ("Table grows", 1.2),
    ("Snapshot", 1.2),
    ("All expire at once", 1.0),
];

struct Watched {
    latency: Latency,
    length: Duration,
}

pub(super) async fn measure(options: &Options) -> Result<Section> {
    let leases = options.scaled(MILLION);
    let contenders = Contender::all(options);
    let rounds = interleave(&contenders, options.slow_rounds(), async |contender| {
        let watched = async {
            let [growth, snapshot] = grow_and_snapshot(contender, leases).await?;
            let expiry = expire(contender, leases, growth.length, options.round).await?;
            anyhow::Ok([growth, snapshot, expiry])
        };
        watched.await.context(contender.name())
    });
    let results = Results::new(contenders.iter().map(Contender::name), rounds.await?);

    let mut comparisons = Vec::new();
    for (index, (event, most)) in EVENTS.into_iter().enumerate() {
        let mut add = |measure, target, value: fn(&Watched) -> f64| {
            let label = format!("{event}: {measure}");
            let line = results.compare(&label, Against::Named("Redis"), target, |events| {
                value(&events[index])
            });
            comparisons.push(line);
        };
        let [p999, worst] = [most, 1.0].map(|most| Some(Target::RatioAtMost(most)));
        add("p99.9, µs", p999, |watched| watched.latency.p999);
        add("worst, µs", worst, |watched| watched.latency.worst);
        add("watched for, s", None, |watched| {
            watched.length.as_secs_f64()
        });
    }
    Ok(Section {
        title: format!("Tail latency with {} leases", with_commas(leases)),
        note: format!(
            "A bystander on its own thread locks and unlocks, pausing {PAUSE:?} after each reply. \
             Latency is per request. The table grows by {FILL_DEPTH} leases a batch. Expiry is \
             watched until the keys are gone, and for at least one round. The ratio is to Redis."
        ),
        comparisons,
        details: Vec::new(),
    })
}

async fn grow_and_snapshot(contender: &Contender, leases: usize) -> Result<[Watched; 2]> {
    let server = contender.start().await?;
    let filling = hold(&server, set_nx(NAME, "PX", MINUTE), leases, FILL_DEPTH);
    let growth = watch(&server, filling).await?;
    server.wait_for_snapshot_end().await?;
    let saving = async {
        let reply = server.call(&["BGSAVE"]).await?;
        ensure!(
            reply == "Background saving started",
            "BGSAVE answered {reply:?}"
        );
        server.wait_for_snapshot_end().await
    };
    let snapshot = watch(&server, saving).await?;
    server.expect_keys(leases).await?;
    Ok([growth, snapshot])
}

async fn expire(
    contender: &Contender,
    leases: usize,
    fill_time: Duration,
    watch_at_least: Duration,
) -> Result<Watched> {
    let server = contender.start().await?;
    let deadline = SystemTime::now() + fill_time.mul_f64(1.5) + Duration::from_millis(500);
    let unix_millis = deadline.duration_since(UNIX_EPOCH)?.as_millis().to_string();
    hold(&server, set_nx(NAME, "PXAT", &unix_millis), leases, 1000).await?;
    let time_left = (deadline - LEAD).duration_since(SystemTime::now());
    let time_left = time_left
        .ok()
        .context("the leases ended before all were granted")?;
    sleep(time_left).await;
    let expiring = async {
        sleep(LEAD + watch_at_least).await;
        // One key may be the bystander's.
        wait_until("expired keys to go", async || {
            Ok(server.stored_keys().await? <= 1)
        })
        .await
    };
    watch(&server, expiring).await
}

/// Runs `event` beside a bystander, whose own thread keeps our work out of its latency.
async fn watch<T>(server: &Server, event: impl Future<Output = Result<T>>) -> Result<Watched> {
    let cycle = Cycle::plain(server.contender.product, NAME);
    let port = server.port;
    let stop = StopOnDrop(Arc::default());
    let stopped = stop.0.clone();
    let (announce, warmed_up) = oneshot::channel();
    let bystander = tokio::task::spawn_blocking(move || {
        let standing_by = stand_by(port, cycle, announce, &stopped);
        crate::single_thread()?.block_on(standing_by)
    });

    // If the bystander failed, its own error says why.
    let _ = warmed_up.await;
    let start = Instant::now();
    event.await?;
    let length = start.elapsed();
    drop(stop);
    let samples = patiently(Duration::ZERO, async { bystander.await? }).await;
    Ok(Watched {
        latency: Latency::of(samples.context("the bystander")?),
        length,
    })
}

struct StopOnDrop(Arc<AtomicBool>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

async fn stand_by(
    port: u16,
    mut cycle: Cycle,
    announce: oneshot::Sender<()>,
    stopped: &AtomicBool,
) -> Result<Vec<Duration>> {
    let mut connection = Connection::open(port).await?;
    let mut timed_cycle = async || {
        let number = fresh_numbers(1);
        let mut times = [Duration::ZERO; 2];
        for (request, time) in [&mut cycle.lock, &mut cycle.unlock]
            .into_iter()
            .zip(&mut times)
        {
            let start = Instant::now();
            request.exchange(&mut connection, number, 1).await?;
            *time = start.elapsed();
            // Tokio's timer counts whole milliseconds, and nothing else runs on this thread.
            std::thread::sleep(PAUSE);
        }
        Ok(times)
    };
    patiently(Duration::ZERO, timed_cycle()).await?;
    let _ = announce.send(());
    let mut samples = Vec::with_capacity(100_000);
    while samples.is_empty() || !stopped.load(Ordering::Relaxed) {
        samples.extend(timed_cycle().await?);
    }
    Ok(samples)
}
