//! `leasehold restore`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use humantime::format_duration;

use super::{output, verify};
use crate::commit::image::{Source, TOKEN_MARGIN, require_unused};
use crate::duration;
use crate::table::Token;

#[derive(clap::Args)]
pub(crate) struct Restore {
    /// A backup, a snapshot file, or the directory of a stopped server or member
    source: PathBuf,

    /// The directory to make. It must be absent or empty
    #[arg(long, value_name = "NEW")]
    dir: PathBuf,

    /// The longest lease that any client takes. SOURCE lacks the leases granted after it was
    /// written, so the new server grants nothing until they must have ended
    #[arg(long, value_name = "TIME", value_parser = start_wait)]
    start_wait: Duration,

    /// Make every new token larger than N, such as the highest that a fenced resource has seen
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    tokens_above: u64,
}

fn start_wait(text: &str) -> Result<Duration, String> {
    Some(duration::server_flag(text)?)
        .filter(|wait| !wait.is_zero())
        .ok_or("a restore must wait. Give the longest lease that any client takes".into())
}

impl Restore {
    pub(super) async fn execute(self) -> Result<ExitCode> {
        ensure!(
            !is_within(&self.dir, &self.source),
            "--dir lies in {}, which a restore must not change",
            self.source.display()
        );
        require_unused(&self.dir)?;
        let mut source = Source::read(&self.source)?;
        let description = verify::describe(&source);
        let image = &mut source.image;
        image.allow_for_lost_writes(
            self.start_wait,
            Token(self.tokens_above),
            SystemTime::now(),
        )?;
        image.write_directory(&self.dir)?;

        let (dir, wait) = (self.dir.display(), format_duration(image.wait));
        let (token, written) = (image.table.last_token().0, verify::date(image.written));
        let why = match image.wait > self.start_wait {
            true => "The source owed that, which is more than --start-wait.",
            false => "Leases that the source lacks end meanwhile.",
        };
        output::print(format_args!(
            "{description}

Restored into {dir}. Start one server on it, alone or as one member of a new group.

Before that, stop the old server, or every old member, for good. The wait protects nothing while
they can still grant, and the source with one returning member may be a majority.

It answers -LOADING for {wait} from its first start, and no restart shortens that.
{why}

Tokens go on above {token}. That trusts the wall clock, with a margin of {TOKEN_MARGIN}.

Writes after {written} are lost, sales and their receipts included.
Stocks and counters may have gone back, so correct them from your own records."
        ))?;
        Ok(ExitCode::SUCCESS)
    }
}

/// `path` need not exist yet.
fn is_within(path: &Path, folder: &Path) -> bool {
    let path = std::path::absolute(path).unwrap_or_default();
    let existing = path.ancestors().find_map(|part| part.canonicalize().ok());
    let both = existing.zip(folder.canonicalize().ok());
    both.is_some_and(|(existing, folder)| existing.starts_with(folder))
}
