//! `--once-per`: the record of a job's last run, which says whether a period is used up.
//!
//! A period is picked by the clock of the host, as `run` starts. Cron goes by that same clock, so
//! all hosts pick the same period for one scheduled run, however their clocks differ and however
//! long they then wait. Nothing here counts down, so an outage moves nothing.

use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use redis::{Cmd, cmd};

use super::Run;
use super::lease::Refusal;
use crate::escape::escape;
use crate::tools::last_run::{self, NOT_STARTED};
use crate::tools::output::warn;

/// A clock may be this far ahead of the server's, or one period if that is longer. One that is
/// years ahead would use up every period until then.
const LEAST_TOLERANCE: Duration = Duration::from_secs(3600);

/// Takes the lock and the period in one step, so that nobody finds the first without the second.
const CLAIM: &str = "\
local run, owner, ttl, retries = ARGV[1], ARGV[2], ARGV[3], ARGV[4] == '1'
local due, from, to, tolerance = tonumber(ARGV[5]), tonumber(ARGV[6]), tonumber(ARGV[7]), ARGV[8]
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
if due > now + tolerance then return 'ahead' end
local last = redis.call('HMGET', KEYS[2], 'run', 'due_ms', 'status')
local last_due, status = tonumber(last[2]) or -1, last[3]
if last_due > now + tolerance then return 'future' end
local is_used, may_have_failed = last_due >= from, status ~= '0' and status ~= ARGV[9]
if last[1] == run then
  if status then return 'used' end
elseif is_used and not (retries and may_have_failed and last_due < to) then
  return last_due > now + to - from and 'early' or 'used'
end
if not redis.call('LOCK.ACQUIRE', KEYS[1], owner, ttl, unpack(ARGV, 10)) then
  return (is_used and not status and last[1] ~= run) and 'running' or 'busy'
end
redis.call('HSET', KEYS[2], 'run', run, 'owner', owner, 'due_ms', due, 'started_ms', now)
redis.call('HDEL', KEYS[2], 'status', 'ended_ms')
return 'claimed'";

/// Only the first for each run counts, so a late copy changes nothing.
const CONCLUDE: &str = "\
local last = redis.call('HMGET', KEYS[1], 'run', 'status')
if last[1] ~= ARGV[1] or last[2] then return end
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
redis.call('HSET', KEYS[1], 'status', ARGV[2], 'due_ms', ARGV[3], 'ended_ms', now)";

/// Times are in milliseconds of Unix time.
pub(super) struct Period<'a> {
    flags: &'a Run,
    /// Unlike the owner, it stays the same if a grant lapses before the command starts.
    run: String,
    due: u128,
    start: u128,
    length: u128,
}

impl<'a> Period<'a> {
    pub(super) fn current(flags: &'a Run, length: Duration, run: String) -> Result<Self> {
        let due = SystemTime::UNIX_EPOCH.elapsed()?.as_millis();
        let length = length.as_millis();
        Ok(Self {
            flags,
            run,
            due,
            start: due - due % length,
            length,
        })
    }

    pub(super) fn claim(&self, owner: &str, ttl_millis: u128) -> Cmd {
        let (name, mut claim) = (self.flags.name.as_bytes(), cmd("EVAL"));
        let tolerance = self.length.max(LEAST_TOLERANCE.as_millis());
        claim.arg((CLAIM, 2, name, self.key()));
        claim.arg((&self.run, owner, ttl_millis, self.flags.retry_failed));
        claim.arg((self.due, self.start, self.start + self.length, tolerance));
        claim.arg(NOT_STARTED).arg(self.flags.cap_option());
        claim
    }

    pub(super) fn read_claim(&self, reply: &str) -> Result<Result<(), Refusal>> {
        Ok(match reply {
            "claimed" => Ok(()),
            "used" => Err(Refusal::Used),
            "early" => {
                warn("skipped, because a host with a fast clock has run it for a later period");
                Err(Refusal::Used)
            }
            "running" => Err(Refusal::Running),
            "busy" => Err(Refusal::Busy),
            "ahead" => bail!("this host's clock is too far ahead of the server's for --once-per"),
            "future" => bail!(
                "the last run lies in the server's future. If its clock is right, delete {}",
                escape(&self.key())
            ),
            _ => bail!("the server gave an unexpected reply"),
        })
    }

    pub(super) fn conclude(&self, status: u8) -> Cmd {
        self.record(&status.to_string(), self.due)
    }

    /// Frees this period, and leaves the earlier ones used.
    pub(super) fn withdraw(&self) -> Cmd {
        self.record(NOT_STARTED, self.start.saturating_sub(1))
    }

    fn record(&self, status: &str, due: u128) -> Cmd {
        let mut record = cmd("EVAL");
        record.arg((CONCLUDE, 1, self.key(), &self.run, status, due));
        record
    }

    fn key(&self) -> Vec<u8> {
        last_run::key(self.flags.name.as_bytes())
    }
}
