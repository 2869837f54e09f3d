//! Runs the tools, and keeps a server busy.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Output;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Instant, SystemTime};

use tempfile::TempDir;

use crate::support::{PATIENCE, Process, call, leasehold, wait_for};

pub fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

pub fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/fixtures")
        .join(path)
}

pub fn tool(words: &[&str]) -> Output {
    leasehold().args(words).output().unwrap()
}

#[track_caller]
pub fn succeeds(output: Output) -> String {
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
pub fn fails(output: Output, cause: &str) {
    let message = String::from_utf8_lossy(&output.stderr);
    let has_failed = matches!(output.status.code(), Some(1 | 2));
    assert!(has_failed && message.contains(cause), "{output:?}");
}

pub fn backup(url: &str, file: &Path, more: &[&str]) -> Output {
    tool(&[&["backup", text(file), "--url", url, "--timeout=30s"], more].concat())
}

pub fn restore_to(source: &Path, dir: &Path, flags: &[&str]) -> Output {
    tool(&[&["restore", text(source), "--dir", text(dir)], flags].concat())
}

/// Returns a home for [`Process::start_in`], and what `restore` said.
#[track_caller]
pub fn restore(source: &Path, flags: &[&str]) -> (TempDir, String) {
    let (home, before) = (TempDir::new().unwrap(), contents(source));
    let said = succeeds(restore_to(source, &home.path().join("data"), flags));
    assert!(contents(source) == before, "the source changed");
    (home, said)
}

#[track_caller]
pub fn verify(path: &Path) -> serde_json::Value {
    let before = contents(path);
    let json = succeeds(tool(&["verify", text(path), "--json"]));
    assert!(contents(path) == before, "verify changed it");
    serde_json::from_str(&json).unwrap()
}

/// The bytes and the modification time of a file, or of a directory and each file in it.
pub fn contents(path: &Path) -> BTreeMap<PathBuf, (Option<Vec<u8>>, SystemTime)> {
    let files = fs::read_dir(path).into_iter().flatten();
    let paths = files.map(|file| file.unwrap().path()).chain([path.into()]);
    let read = |path: PathBuf| {
        let modified = path.metadata().unwrap().modified().unwrap();
        (path.clone(), (fs::read(path).ok(), modified))
    };
    paths.map(read).collect()
}

/// Without its lock file.
pub fn copy_of(dir: &Path) -> TempDir {
    let copy = TempDir::new().unwrap();
    for file in fs::read_dir(dir).unwrap().map(Result::unwrap) {
        if file.file_name() != "lock" {
            fs::copy(file.path(), copy.path().join(file.file_name())).unwrap();
        }
    }
    copy
}

pub fn try_ask<T: redis::FromRedisValue>(server: &Process, line: &str) -> redis::RedisResult<T> {
    call(
        &mut redis::Client::open(server.url())?.get_connection()?,
        line,
    )
}

/// Asks again through a wait or an election.
#[track_caller]
pub fn ask<T: redis::FromRedisValue>(server: &Process, line: &str) -> T {
    wait_for(line, || try_ask(server, line).ok())
}

#[track_caller]
pub fn await_refusal(server: &Process, code: &str) -> String {
    wait_for(code, || {
        let refusal = try_ask::<()>(server, "SET probe 1").expect_err("it serves");
        (refusal.code() == Some(code)).then(|| refusal.to_string())
    })
}

/// Stores a lease, two capped ones that are tied to it, a stock, and a megabyte between two
/// counters. Returns the first lease's token.
pub fn fill(server: &Process) -> u64 {
    ask::<()>(server, "SET first 0");
    let value = "x".repeat(50_000);
    (0..20).for_each(|number| ask::<()>(server, &format!("SET padding:{number} {value}")));
    ask::<()>(server, "SET last 0");
    ask::<()>(server, "LOCK.STOCK seats SET 7");
    let token = ask(server, "LOCK.ACQUIRE job me 600000");
    for request in ["whole me 900000", "shared me 900000 SHARED"] {
        let line = format!("LOCK.ACQUIRE {request} MAXHOLD 1800000 SESSION job {token}");
        ask::<u64>(server, &line);
    }
    token
}

/// Checks what [`fill`] stored, and that both counters are from one moment at or after `count`.
/// It ends the leases.
#[track_caller]
pub fn check_filled(server: &Process, token: u64, count: u64) {
    let (first, last): (u64, u64) = ask(server, "MGET first last");
    assert!(first == last && first >= count, "{first} {last} {count}");
    assert_eq!(ask::<(u8, u8)>(server, "LOCK.STOCK seats"), (7, 7));
    assert_eq!(ask::<(u64, u64)>(server, "LOCK.CHECK job me").0, token);
    assert_eq!(ask::<String>(server, "GET padding:19").len(), 50_000);
    for name in ["whole", "shared"] {
        let renew = |ttl: u64| try_ask::<u64>(server, &format!("LOCK.RENEW {name} me {ttl}"));
        assert!(renew(1_000_000).unwrap() > token);
        // It counts from the first grant, so the whole cap no longer fits.
        assert_eq!(renew(1_800_000).unwrap_err().code(), Some("MAXHOLD"));
    }
    assert_eq!(ask::<u8>(server, "LOCK.RELEASE job me"), 1);
    assert_eq!(ask::<u8>(server, "EXISTS whole shared"), 0);
}

/// Runs `work` while a client raises both counters. Returns the count that was answered before it.
pub fn under_writes(server: &Process, work: impl FnOnce()) -> u64 {
    let (count, is_done, url) = (AtomicU64::new(0), AtomicBool::new(false), server.url());
    let raise = || {
        let mut connection = redis::Client::open(&*url)?.get_connection()?;
        let mut both = redis::pipe();
        both.atomic().incr("first", 1).ignore().incr("last", 1);
        both.query::<(u64,)>(&mut connection)
    };
    let give_up = Instant::now() + PATIENCE;
    std::thread::scope(|threads| {
        threads.spawn(|| {
            while !is_done.load(SeqCst) && Instant::now() < give_up {
                count.fetch_max(raise().unwrap_or_default().0, SeqCst);
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
        });
        let before = wait_for("writes", || Some(count.load(SeqCst)).filter(|n| *n >= 3));
        work();
        is_done.store(true, SeqCst);
        before
    })
}
