//! What a million leases cost to hold, to load and to bring from Redis.

use std::time::Instant;

use anyhow::{Result, ensure};
use nix::sys::signal::Signal;

use super::MILLION;
use crate::load::{fill, fill_with};
use crate::options::Options;
use crate::process::{command, output, scratch_dir};
use crate::report::{Against, Results, Section, Target, with_commas};
use crate::request::{Expect, Request, numbered};
use crate::server::{Contender, Product};
use crate::stats::interleave;
use crate::workload::{HOUR, LONG_NAME, LONG_OWNER, MINUTE, NAME, OWNER};

const MEBIBYTE: f64 = 1024.0 * 1024.0;

/// Resident bytes.
struct Footprint {
    empty: f64,
    full: f64,
    peak: f64,
}

pub(super) async fn memory(options: &Options) -> Result<Section> {
    footprint(NAME, OWNER, 1.0, options).await
}

pub(super) async fn memory_with_long_names(options: &Options) -> Result<Section> {
    footprint(LONG_NAME, LONG_OWNER, 0.95, options).await
}

async fn footprint(
    name: &str,
    owner: &str,
    most_per_lease: f64,
    options: &Options,
) -> Result<Section> {
    let lock = Request::new(
        &["SET", name, owner, "NX", "PX", MINUTE],
        Expect::Line("+OK"),
    );
    let leases = options.scaled(MILLION);
    let contenders = Contender::all(options);
    let rounds = interleave(&contenders, options.slow_rounds(), async |contender| {
        let server = contender.start().await?;
        let empty = server.process.memory("VmRSS")?;
        fill_with(&server, lock.clone(), leases).await?;
        Ok(Footprint {
            empty,
            full: server.process.memory("VmRSS")?,
            peak: server.process.memory("VmHWM")?,
        })
    });
    let results = Results::new(contenders.iter().map(Contender::name), rounds.await?);
    let [target, per_lease] = [1.0, most_per_lease].map(|most| Some(Target::RatioAtMost(most)));
    let (name, owner) = (name.len(), owner.len());
    Ok(Section {
        title: format!(
            "Memory for {} leases with {name}-byte names",
            with_commas(leases)
        ),
        note: format!(
            "One-minute leases with {owner}-byte owners. Bytes per lease leave out the empty \
             server. The ratio is to the smaller peer."
        ),
        comparisons: vec![
            results.compare("Resident, MiB", Against::Lowest, target, |used| {
                used.full / MEBIBYTE
            }),
            results.compare("Bytes per lease", Against::Lowest, per_lease, |used| {
                (used.full - used.empty) / leases as f64
            }),
            results.compare("Peak resident, MiB", Against::Lowest, None, |used| {
                used.peak / MEBIBYTE
            }),
        ],
        details: Vec::new(),
    })
}

pub(super) async fn restart(options: &Options) -> Result<Section> {
    let leases = options.scaled(MILLION);
    let leasehold = Contender::leasehold(options);
    let stops = [("kill -9", Signal::SIGKILL), ("SIGTERM", Signal::SIGTERM)];
    let rounds = interleave(&stops, options.slow_rounds(), async |&(_, signal)| {
        let mut server = leasehold.start().await?;
        let last = fill(&server, leases, HOUR).await? + leases as u64 - 1;
        let load_time = server.restart(signal).await?;
        server.expect_keys(leases).await?;
        let owner = server.call(&["GET", &numbered(NAME, last)]).await?;
        ensure!(
            owner == numbered(OWNER, last),
            "the last lease came back as {owner:?}"
        );
        Ok(load_time.as_secs_f64())
    });
    let comparisons = stops.iter().zip(rounds.await?).map(|((stop, _), seconds)| {
        Results::new([leasehold.name()], vec![seconds]).compare(
            &format!("Seconds to load after {stop}"),
            Against::Lowest,
            Some(Target::Under(3.0)),
            |seconds| *seconds,
        )
    });
    Ok(Section {
        title: format!("Restart with {} leases", with_commas(leases)),
        note: "From the start of the process until it serves, with its files in the page cache."
            .to_owned(),
        comparisons: comparisons.collect(),
        details: Vec::new(),
    })
}

pub(super) async fn migrate(options: &Options) -> Result<Section> {
    let leases = options.scaled(MILLION);
    let mut sources = Contender::peers(options);
    sources.retain(|peer| peer.product != Product::Leasehold);
    let rounds = interleave(&sources, options.slow_rounds(), async |source| {
        let (server, dir) = (source.start().await?, scratch_dir()?);
        fill(&server, leases, HOUR).await?;
        let from = format!("redis://127.0.0.1:{}", server.port);
        let mut migrate = command(&options.leasehold);
        migrate.args(["migrate", "--freeze", "--from", &from, "--dir"]);
        let start = Instant::now();
        output(migrate.arg(dir.path()))?;
        let seconds = start.elapsed().as_secs_f64();
        let mut verify = command(&options.leasehold);
        let found = output(verify.args(["verify", "--json"]).arg(dir.path()))?;
        let found: serde_json::Value = serde_json::from_str(&found)?;
        ensure!(found["keys"] == leases, "the copy is {found}");
        Ok(seconds)
    });
    let comparisons = sources.iter().zip(rounds.await?).map(|(source, seconds)| {
        Results::new(["Leasehold"], vec![seconds]).compare(
            &format!("Seconds to move from {}", source.name()),
            Against::Lowest,
            Some(Target::Under(20.0)),
            |seconds| *seconds,
        )
    });
    Ok(Section {
        title: format!("Moving {} leases", with_commas(leases)),
        note: "The whole of `leasehold migrate --freeze`, which reads every key twice: before the \
               freeze, and after it. It needs --redis or --valkey."
            .to_owned(),
        comparisons: comparisons.collect(),
        details: Vec::new(),
    })
}
