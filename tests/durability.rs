//! Real processes on a real disk: kills under load, the operator's errors, and an old directory.

mod support;

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use redis::{Connection, InfoDict, Value};
use support::{PATIENCE, Process, call, leasehold, wait_for};
use tempfile::TempDir;

/// The longest lease that the default horizon covers.
const TTL: Duration = Duration::from_secs(60);

/// What one client has been told about its own names.
#[derive(Default)]
struct Told {
    /// The token, and when the request was sent.
    held: HashMap<String, (u64, Instant)>,
    released: Vec<String>,
    highest_token: u64,
}

impl Told {
    /// Takes locks in pipelines and releases every other one, until the server dies.
    fn work(&mut self, mut connection: Connection, prefix: &str, pipelines: &AtomicUsize) {
        // Long enough that the log moves to new segments.
        let owner = "o".repeat(300);
        for round in 0..20_000 {
            let names: Vec<_> = (0..8).map(|n| format!("{prefix}-{round}-{n}")).collect();
            let (mut acquire, mut release) = (redis::pipe(), redis::pipe());
            for name in &names {
                acquire
                    .cmd("LOCK.ACQUIRE")
                    .arg((name, &owner, TTL.as_millis() as u64));
            }
            let sent = Instant::now();
            let Ok(tokens) = acquire.query::<Vec<u64>>(&mut connection) else {
                return;
            };
            assert!(tokens.is_sorted() && tokens[0] > self.highest_token);
            self.highest_token = tokens[7];
            let (kept, given_up) = names.split_at(4);
            let grants = tokens.iter().map(|token| (*token, sent));
            self.held.extend(kept.iter().cloned().zip(grants));
            for name in given_up {
                release.cmd("LOCK.RELEASE").arg((name, &owner));
            }
            if release.exec(&mut connection).is_err() {
                return;
            }
            self.released.extend_from_slice(given_up);
            pipelines.fetch_add(1, Ordering::Relaxed);
        }
    }

    fn check(&self, connection: &mut Connection) {
        let (mut checks, owner) = (redis::pipe(), "o".repeat(300));
        for name in self.held.keys() {
            checks.cmd("LOCK.CHECK").arg((name, &owner));
        }
        checks.cmd("EXISTS").arg("none").arg(&self.released);
        let mut found: Vec<Value> = checks.query(connection).unwrap();
        assert_eq!(found.pop(), Some(Value::Int(0)), "a released lock is back");
        for ((name, (token, sent)), found) in self.held.iter().zip(found) {
            let found: Option<(u64, u128)> = redis::from_redis_value(found).unwrap();
            let (found_token, left) = found.unwrap_or((*token, 0));
            let owed = TTL.saturating_sub(sent.elapsed()).as_millis();
            assert_eq!(found_token, *token, "{name}");
            assert!(left + 1 >= owed, "{name} has {left} ms left of {owed}");
        }
    }
}

fn no_kill_loses_a_lock(mode: &str) {
    let mut server = Process::start(&["--durability", mode]);
    let mut clients: [Told; 4] = Default::default();
    for life in 0..10 {
        let pipelines = &AtomicUsize::new(0);
        std::thread::scope(|scope| {
            for (number, told) in clients.iter_mut().enumerate() {
                let connection = server.connect();
                scope.spawn(move || told.work(connection, &format!("{life}-{number}"), pipelines));
            }
            let is_busy = || pipelines.load(Ordering::Relaxed) > 20 + 7 * life;
            wait_for("the clients to get going", || is_busy().then_some(()));
            if life % 3 == 1 {
                call::<()>(&mut server.connect(), "BGSAVE").unwrap();
            }
            server.stop(Signal::SIGKILL);
        });
        server.start_again();
        let highest_token = clients.iter().map(|told| told.highest_token).max().unwrap();
        for told in &mut clients {
            told.check(&mut server.connect());
            told.highest_token = highest_token;
        }
    }
}

#[test]
fn no_kill_loses_a_lock_in_lease_mode() {
    no_kill_loses_a_lock("lease");
}

#[test]
fn no_kill_loses_a_lock_in_sync_mode() {
    no_kill_loses_a_lock("sync");
}

fn persistence(server: &Process, field: &str) -> u64 {
    let info: InfoDict = call(&mut server.connect(), "INFO persistence").unwrap();
    info.get(field).unwrap()
}

fn save(server: &Process) {
    call::<()>(&mut server.connect(), "BGSAVE").unwrap();
    let is_saved = || persistence(server, "rdb_bgsave_in_progress") == 0;
    wait_for("the snapshot", || is_saved().then_some(()));
}

fn files(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).unwrap();
    let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

fn file_named(dir: &Path, prefix: &str) -> PathBuf {
    let is_it = |path: &PathBuf| {
        path.file_name()
            .unwrap()
            .to_string_lossy()
            .starts_with(prefix)
    };
    files(dir).into_iter().find(is_it).unwrap()
}

/// What a server that must not start on this directory says.
fn refusal(dir: &Path) -> String {
    let mut command = leasehold();
    command.args(["--port", "0", "--dir"]).arg(dir);
    let outcome = assert_cmd::Command::from_std(command)
        .timeout(PATIENCE)
        .assert();
    String::from_utf8_lossy(&outcome.code(1).get_output().stderr).into_owned()
}

#[track_caller]
fn assert_says(text: &str, path: &Path, words: &str) {
    let names_path = text.contains(path.to_str().unwrap());
    assert!(names_path && text.contains(words), "{text}");
}

#[test]
fn a_wait_is_explained_in_the_log_the_error_and_info() {
    let mut server = Process::start(&[]);
    call::<()>(&mut server.connect(), "SET a me PX 60000").unwrap();
    server.stop(Signal::SIGKILL);
    fs::write(server.dir().join("not-whole"), "").unwrap();
    server.start_again();

    let error = call::<()>(&mut server.connect(), "SET a you").unwrap_err();
    assert_eq!(error.code(), Some("LOADING"));
    assert!(error.to_string().contains("the disk failed"), "{error}");
    assert!(server.log().contains("the disk failed"), "{}", server.log());
    assert_eq!(persistence(&server, "loading"), 1);
    assert!((1..=62).contains(&persistence(&server, "loading_eta_seconds")));
}

#[test]
fn files_are_private() {
    let server = Process::start(&[]);
    save(&server);
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(&server.dir()), 0o700);
    let modes: Vec<_> = files(&server.dir()).iter().map(|file| mode(file)).collect();
    assert_eq!(modes, [0o600; 4]);
}

#[test]
fn a_second_server_is_refused() {
    let server = Process::start(&[]);
    let lock = server.dir().join("lock");
    assert_says(&refusal(&server.dir()), &lock, "another server holds");
    call::<()>(&mut server.connect(), "SET still serving").unwrap();
}

#[test]
fn a_file_in_place_of_the_directory_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    assert_says(&refusal(file.path()), file.path(), "must name a directory");
}

#[test]
fn a_damaged_or_newer_file_is_named_and_left_alone() {
    let mut server = Process::start(&[]);
    save(&server);
    call::<()>(&mut server.connect(), "SET precious data").unwrap();
    let log_bytes = persistence(&server, "log_bytes") as usize;
    server.stop(Signal::SIGKILL);

    let dir = server.dir();
    let contents = || -> Vec<_> { files(&dir).iter().map(|f| fs::read(f).unwrap()).collect() };
    for (prefix, position, words) in [
        ("log-", log_bytes - 8, "is damaged at offset"),
        ("snapshot-", 40, "is damaged at offset 16"),
        ("log-", 12, "has format 3"),
        ("snapshot-", 12, "has format 3"),
        ("synced", 12, "has format 3"),
    ] {
        let path = file_named(&dir, prefix);
        let mut bytes = fs::read(&path).unwrap();
        bytes[position] ^= 1;
        fs::write(&path, &bytes).unwrap();
        let before = contents();
        assert_says(&refusal(&dir), &path, words);
        assert!(contents() == before);
        bytes[position] ^= 1;
        fs::write(&path, &bytes).unwrap();
    }
    server.start_again();
    assert_eq!(
        call(&mut server.connect(), "GET precious"),
        Ok("data".to_owned())
    );
}

/// A limit on the size of its files stands in for a full disk.
#[test]
fn a_full_disk_stops_the_server_and_loses_nothing_acknowledged() {
    let home = TempDir::new().unwrap();
    let mut limited = Command::new("sh");
    limited.args(["-c", "trap '' XFSZ; ulimit -f 400; exec \"$@\"", "sh"]);
    limited.arg(leasehold().get_program()).env_clear();
    limited.args(["--port", "0", "--durability", "sync", "--dir"]);
    let limited = limited.arg(home.path().join("data")).stderr(Stdio::piped());
    let mut child = limited.spawn().unwrap();
    let mut log = BufReader::new(child.stderr.take().unwrap())
        .lines()
        .map(Result::unwrap);
    let address = log.find_map(|line| Some(line.split_once("listening on ")?.1.to_owned()));
    let client = redis::Client::open(format!("redis://{}", address.unwrap())).unwrap();
    let mut connection = client.get_connection().unwrap();

    let value = "x".repeat(10_000);
    let is_stored = |key: &u32| call::<()>(&mut connection, &format!("SET {key} {value}")).is_ok();
    let stored: Vec<_> = (0..1000).take_while(is_stored).collect();
    if stored.len() == 1000 {
        child.kill().unwrap();
    }
    assert_eq!(child.wait().unwrap().code(), Some(1));
    let log = log.collect::<String>();
    assert_says(&log, &home.path().join("data/log-"), "Make room");

    let server = Process::start_in(home, &[]);
    let found = redis::cmd("EXISTS")
        .arg(&stored)
        .query(&mut server.connect());
    assert_eq!(found, Ok(stored.len()));
}

fn start_on_copies_of(files: &[PathBuf], flags: &[&str]) -> Process {
    let home = TempDir::new().unwrap();
    let dir = home.path().join("data");
    fs::create_dir(&dir).unwrap();
    for file in files {
        fs::copy(file, dir.join(file.file_name().unwrap())).unwrap();
    }
    Process::start_in(home, flags)
}

#[test]
fn a_snapshot_alone_restores_after_the_start_wait() {
    let server = Process::start(&[]);
    call::<()>(&mut server.connect(), "LOCK.STOCK seats SET 5").unwrap();
    save(&server);
    let backup = file_named(&server.dir(), "snapshot-");

    let restored = start_on_copies_of(&[backup], &["--start-wait", "200ms"]);
    let stock = || call::<(u8, u8)>(&mut restored.connect(), "LOCK.STOCK seats").ok();
    assert_eq!(wait_for("the wait to end", stock), (5, 5));
    assert!(restored.log().contains("backup"), "{}", restored.log());
}

fn restart_with(server: &mut Process, flags: &[&str]) {
    server.stop(Signal::SIGTERM);
    server.flags = flags.iter().map(|flag| flag.to_string()).collect();
    server.start_again();
}

#[test]
fn the_start_wait_applies_and_tokens_rise_after_a_spell_in_memory_mode() {
    let mut server = Process::start(&[]);
    call::<()>(&mut server.connect(), "LOCK.STOCK seats SET 5").unwrap();
    restart_with(&mut server, &["--durability", "memory"]);
    let forgotten: u64 = call(&mut server.connect(), "LOCK.ACQUIRE a me 300").unwrap();

    let restarted = Instant::now();
    restart_with(&mut server, &["--start-wait", "1s"]);
    let acquire = || call::<u64>(&mut server.connect(), "LOCK.ACQUIRE a you 300").ok();
    assert!(wait_for("the wait to end", acquire) > forgotten);
    assert!(restarted.elapsed() > Duration::from_millis(900));
    assert!(server.log().contains("memory mode"), "{}", server.log());
    assert_eq!(call(&mut server.connect(), "LOCK.STOCK seats"), Ok((5, 5)));
}

#[test]
fn a_whole_directory_serves_at_once_and_says_why_it_skips_the_start_wait() {
    let mut server = Process::start(&[]);
    let dir = server.dir();
    // This one is independent of the server that holds the directory, so it leaves no mark.
    drop(leasehold::Server::start(&["--dir", dir.to_str().unwrap()]).unwrap());
    restart_with(&mut server, &["--start-wait", "1h"]);
    call::<()>(&mut server.connect(), "SET a me").unwrap();
    assert_says(&server.log(), &dir, "--start-wait does not apply");
}

#[test]
fn memory_mode_creates_no_directory() {
    assert!(!Process::start(&["--durability", "memory"]).dir().exists());
}

/// A reply as one line of words.
fn flatten(value: Value) -> String {
    match value {
        Value::Array(items) => items.into_iter().map(flatten).collect::<Vec<_>>().join(" "),
        Value::BulkString(bytes) => bytes.escape_ascii().to_string(),
        Value::Nil => "nil".into(),
        other => redis::from_redis_value(other).unwrap(),
    }
}

#[test]
fn a_directory_of_format_1_opens() {
    assert_opens("format-1");
}

#[test]
fn a_directory_of_format_2_opens() {
    assert_opens("format-2");
}

fn assert_opens(format: &str) {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/{format}"));
    let server = start_on_copies_of(&files(&fixture.join("data")), &[]);
    let mut connection = server.connect();
    for line in fs::read_to_string(fixture.join("expected.txt"))
        .unwrap()
        .lines()
    {
        let (command, expected) = line.split_once(" => ").unwrap();
        let found = flatten(call(&mut connection, command).unwrap());
        let matches = match expected.strip_suffix("...") {
            Some(start) => found.starts_with(start),
            None => found == expected,
        };
        assert!(matches, "{line}, but found {found}");
    }
}
