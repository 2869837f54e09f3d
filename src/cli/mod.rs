//! Flags and subcommands.

mod cluster;

use std::io::{IsTerminal, Write, stderr, stdout};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::spawn_local;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::clock::SystemClock;
use crate::reload::{Reloader, Watcher};
use crate::server::{self, Flags, LogFormat};
use crate::tools;

const EXAMPLES: &str = "\
Examples:
  leasehold                                          Serve on 127.0.0.1:6379
  leasehold --bind 0.0.0.0 --password-file secret    Serve other machines
  leasehold --http-port 9121                         Add metrics and the status page
  leasehold run backup -- ./backup.sh                Run a command under a lock
  leasehold ls --blocked                             Find a stuck lock
  leasehold show backup                              See who holds it and who waits";

/// A lock server that speaks the Redis protocol and never ends a lease early
#[derive(Parser)]
#[command(name = "leasehold", version, after_help = EXAMPLES)]
#[command(args_override_self = true, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    flags: Flags,
}

#[derive(Subcommand)]
#[allow(clippy::large_enum_variant, reason = "there is only ever one")]
enum Command {
    #[command(flatten)]
    Tool(tools::Tool),
    /// Form, inspect or change a replicated group
    #[command(subcommand)]
    Cluster(cluster::Cluster),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(leasehold completions bash)")]
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

/// Runs the `leasehold` command with this process's arguments.
#[doc(hidden)]
pub fn main() -> ExitCode {
    tools::stand_guard_if_asked();
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return refuse(&error),
    };
    let outcome = match cli.command {
        Some(Command::Tool(tool)) => return tools::execute(tool),
        Some(Command::Cluster(command)) => return tools::complete(command.execute(), 1),
        Some(Command::Completions { shell }) => print_completions(shell),
        None => serve_until_signal(cli.flags),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

/// A mistake gets one line: clap's message and tips, without its usage text.
fn refuse(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        error.exit();
    }
    let text = error.render().to_string();
    let is_message = |line: &&str| !line.starts_with("Usage:") && !line.starts_with("For more");
    let lines = text.lines().take_while(is_message);
    // clap quotes a stray argument, and a URL may hold a password.
    let shown = |word| {
        if str::contains(word, "://") && str::contains(word, '@') {
            "<URL>"
        } else {
            word
        }
    };
    let words: Vec<&str> = lines.flat_map(str::split_whitespace).map(shown).collect();
    eprintln!("{} (see --help)", words.join(" "));
    ExitCode::from(2)
}

fn print_completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "leasehold", &mut script);
    Ok(stdout().write_all(&script)?)
}

fn serve_until_signal(flags: Flags) -> Result<()> {
    start_logging(&flags);
    // A broken invariant must stop the process, not one task of it. `panic = "abort"` would also
    // turn every Lua error into a stop.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    server::runtime()?.block_on(async {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let stop = async move {
            tokio::select! {
                _ = interrupt.recv() => tracing::info!("stopping on SIGINT"),
                _ = terminate.recv() => tracing::info!("stopping on SIGTERM"),
            }
        };
        let (hangups, reloader) = (signal(SignalKind::hangup())?, Reloader::default());
        spawn_local(reload_on(hangups, reloader.start()?));
        let started = |_, engine| drop(spawn_local(server::report_to_systemd(engine)));
        server::serve(flags, Arc::new(SystemClock::new()), reloader, started, stop).await
    })
}

async fn reload_on(mut hangups: Signal, watcher: Watcher) {
    while hangups.recv().await.is_some() {
        tracing::info!("reloading on SIGHUP");
        watcher.reload();
    }
}

fn start_logging(flags: &Flags) {
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(stderr)
        .with_target(false);
    // A closed standard error must not stop the server.
    let lines = lines.log_internal_errors(false);
    let lines = match flags.log_format {
        LogFormat::Text => lines.with_ansi(stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    let ours = Targets::new().with_target("leasehold", flags.log_level);
    tracing_subscriber::registry().with(lines).with(ours).init();
}
