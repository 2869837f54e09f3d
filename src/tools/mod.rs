//! The client tools: subcommands that talk to a running server, or read a stopped one's files.

mod backup;
mod cells;
mod deadlocks;
pub(crate) mod info;
mod inspect;
mod last_run;
mod list;
mod migrate;
pub(crate) mod output;
mod ping;
mod restore;
mod run;
pub(crate) mod target;
mod verify;
mod watch;

use std::process::ExitCode;

use clap::Subcommand;

pub(crate) use run::stand_guard_if_asked;

/// `EX_UNAVAILABLE` of sysexits.h.
const NO_SERVER: u8 = 69;

#[derive(Subcommand)]
pub(crate) enum Tool {
    /// Run a command while holding a lease
    #[command(after_help = "\
Examples:
  leasehold run deploy -- ./deploy.sh
  leasehold run encoders --limit 4 --wait 10m -- ffmpeg -i in.mov out.mp4
  leasehold run nightly-report --once-per 1d --wait 1h -- ./report.sh

The command finds its fencing token in LEASEHOLD_TOKEN.

Exit status:
  the command's own, or 128 + N if signal N ended it
  0    also if --once-per left the period to another run
  69   no server answered
  75   the lock was busy, unless --busy-exit names another
  76   the lease was lost
  125  any other failure, such as a wrong password
  126  the command could not be started
  127  the command was not found")]
    Run(run::Run),

    /// List locks
    #[command(after_help = "\
Examples:
  leasehold ls
  leasehold ls 'jobs:*' --json
  leasehold ls --blocked
  leasehold ls --address 10.0.0.7")]
    Ls(list::List),

    /// Show a lock's holders, its queue, its last run, and its leases that expired or were broken
    #[command(after_help = "\
Examples:
  leasehold show deploy
  leasehold show deploy --json --url rediss://locks.example.com")]
    Show(inspect::Show),

    /// Print a lock's exclusive holder, and then each change of it
    #[command(after_help = "\
Examples:
  leasehold watch leader
  leasehold watch leader --json --count 2

Once it has printed a line, it outlasts any outage. A holder that came and went between two
answers is not printed.")]
    Watch(watch::Watch),

    /// List the cycles of owners that wait for one another, over all databases
    #[command(after_help = "\
Examples:
  leasehold deadlocks
  leasehold deadlocks --json

Each row is one owner's wait for the next. TOKEN is that of the lease in its way, for `leasehold
break`. Without one, the other owner is ahead of it in the queue.")]
    Deadlocks(deadlocks::Deadlocks),

    /// End somebody's lease
    #[command(after_help = "\
Example:
  leasehold break deploy 1798200000000042 --reason 'its host is gone'

This does not stop the holder. Exits 1 if no lease on the name has that token.")]
    Break(inspect::Break),

    /// Check that a server is serving
    #[command(after_help = "\
Examples:
  leasehold ping
  leasehold ping --wait 90s && ./start-workers.sh

Standard error says what answered: Leasehold, or a Redis. Exits 69 if no server is serving.")]
    Ping(ping::Ping),

    /// Copy the data of a live server or group into a file
    #[command(after_help = "\
Example:
  leasehold backup locks.backup --url redis://10.0.0.1 --password-file password")]
    Backup(backup::Backup),

    /// Make a new data directory from a backup, or from a stopped server or member
    #[command(after_help = "\
Examples:
  leasehold restore locks.backup --dir restored --start-wait 60s
  leasehold restore leasehold-data --dir restored --start-wait 60s

The new directory serves alone, or seeds a new group. Stop the old server, or every old member,
for good before you start it.")]
    Restore(restore::Restore),

    /// Make a new data directory from a Redis or Valkey, with its live locks
    #[command(after_help = "\
Examples:
  leasehold migrate --from redis://10.0.0.9 --check
  leasehold migrate --from redis://10.0.0.9 --freeze --dir leasehold-data

It copies only from a Redis that refuses writes. The new directory serves alone, or seeds a new
group. Exits 1 if anything stops the move, also with --check.")]
    Migrate(migrate::Migrate),

    /// Check a backup or a stopped data directory, and say what is in it
    #[command(after_help = "\
Examples:
  leasehold verify locks.backup
  leasehold verify leasehold-data --json

Exits 1 if it is damaged.")]
    Verify(verify::Verify),
}

/// Call this before the process has started any thread: `run` masks signals.
pub(crate) fn execute(tool: Tool) -> ExitCode {
    match tool {
        Tool::Run(run) => complete(run.execute(), run::FAILED),
        Tool::Ls(list) => complete(list.execute(), 1),
        Tool::Show(show) => complete(show.execute(), 1),
        Tool::Watch(watch) => complete(watch.execute(), 1),
        Tool::Deadlocks(deadlocks) => complete(deadlocks.execute(), 1),
        Tool::Break(lease) => complete(lease.execute(), 1),
        Tool::Ping(ping) => complete(ping.execute(), 1),
        Tool::Backup(backup) => complete(backup.execute(), 1),
        Tool::Restore(restore) => complete(restore.execute(), 1),
        Tool::Migrate(migrate) => complete(migrate.execute(), 1),
        Tool::Verify(verify) => complete(verify.execute(), 1),
    }
}

/// Runs a tool and reports its error. The status is then `failed`, unless no server answered.
pub(crate) fn complete(
    tool: impl Future<Output = anyhow::Result<ExitCode>>,
    failed: u8,
) -> ExitCode {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let outcome = runtime.map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(tool);
        // A name lookup that hangs must not hold up the exit.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error| {
        let cause = error.downcast_ref::<leasehold_client::Error>();
        let advice = match cause.and_then(|cause| cause.code()) {
            Some("NOAUTH") => ": give --password-file or --password",
            _ => "",
        };
        output::warn(format_args!("{error:#}{advice}"));
        ExitCode::from(if is_unavailable(&error) {
            NO_SERVER
        } else {
            failed
        })
    })
}

/// Whether no server gave an answer. The command may have taken effect all the same.
fn is_unavailable(error: &anyhow::Error) -> bool {
    (error.downcast_ref()).is_some_and(leasehold_client::Error::is_unavailable)
}
