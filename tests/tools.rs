//! `leasehold ls`, `show`, `break` and `ping`, and the connection flags that all tools share.

mod support;

use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::process::Command;

use nix::sys::signal::Signal::SIGSTOP;
use redis::{FromRedisValue, ToRedisArgs};
use serde_json::{Value, json};

use support::{Process as Server, leasehold, wait_for};

struct Outcome {
    status: i32,
    output: String,
    errors: String,
}

impl Outcome {
    fn of(command: &mut Command) -> Self {
        let done = command.output().unwrap();
        Self {
            status: done.status.code().unwrap(),
            output: String::from_utf8(done.stdout).unwrap(),
            errors: String::from_utf8(done.stderr).unwrap(),
        }
    }

    #[track_caller]
    fn success(self) -> String {
        assert_eq!((self.status, self.errors.as_str()), (0, ""));
        self.output
    }

    /// A `ping` that Leasehold has answered.
    #[track_caller]
    fn pong(self) {
        assert_eq!((self.status, self.output.as_str()), (0, "PONG\n"));
        let ending = format!(" is Leasehold {}\n", env!("CARGO_PKG_VERSION"));
        assert!(self.errors.ends_with(&ending), "{}", self.errors);
    }

    #[track_caller]
    fn json(self) -> Value {
        serde_json::from_str(&self.success()).unwrap()
    }

    #[track_caller]
    fn fails(self, status: i32, cause: &str) {
        assert_eq!(self.status, status, "{}", self.errors);
        assert!(self.errors.contains(cause), "{}", self.errors);
        assert!(!self.errors.contains(PASSWORD), "{}", self.errors);
    }
}

const PASSWORD: &str = "31415";

/// It finds the server as a health check would.
fn command(server: &Server, line: &str) -> Command {
    let mut command = leasehold();
    command.args(line.split(' '));
    command.env("LEASEHOLD_LISTEN_PORT", server.port.to_string());
    command
}

fn tool(server: &Server, line: &str) -> Outcome {
    Outcome::of(&mut command(server, line))
}

fn call<T: FromRedisValue>(server: &Server, words: impl ToRedisArgs) -> T {
    let reply = redis::Cmd::new().arg(words).query(&mut server.connect());
    reply.unwrap()
}

fn acquire(server: &Server, name: &str, owner: &str, options: &[&str]) -> u64 {
    call(server, ("LOCK.ACQUIRE", name, owner, 600_000, options))
}

/// The cell of a table that is under `heading`, in the row that starts with `row`.
#[track_caller]
fn cell<'a>(tables: &'a str, row: &str, heading: &str) -> &'a str {
    let row_of = |table: &'a str| table.lines().find(|line| line.starts_with(row));
    let table = tables.split("\n\n").find(|table| row_of(table).is_some());
    let table = table.unwrap_or_else(|| panic!("no {row} in\n{tables}"));
    let column = table.find(heading).unwrap();
    row_of(table).unwrap()[column..].split("  ").next().unwrap()
}

#[test]
fn ls_lists_locks_of_every_kind() {
    let server = Server::start(&[]);
    assert_eq!(tool(&server, "ls").success(), "No locks.\n");
    assert_eq!(tool(&server, "ls --json").json(), json!([]));

    let token = acquire(&server, "deploy", "ann", &[]);
    call::<()>(&server, ("SET", "old-style", "bob", "NX"));
    call::<()>(&server, ("LOCK.STOCK", "seats", "SET", 10));
    acquire(&server, "seats", "cy", &["UNITS", "3"]);
    let table = tool(&server, "ls").success();
    assert_eq!(cell(&table, "deploy", "TOKEN"), token.to_string());
    assert_eq!(cell(&table, "deploy", "STOCK"), "-");
    assert_eq!(cell(&table, "old-style", "HOLDERS"), "1");
    assert_eq!(cell(&table, "seats", "AVAILABLE"), "7");

    let matches = tool(&server, "ls d* --json").json();
    assert_eq!(matches.as_array().unwrap().len(), 1);
    assert_eq!(matches[0]["token"], token);
    assert_eq!(matches[0]["stock"], Value::Null);
}

#[test]
fn ls_follows_the_cursor_sorts_and_minds_no_closed_pipe() {
    let server = Server::start(&[]);
    let names = Vec::from_iter((0..3000).map(|number| format!("job:{number:04}")));
    let mut sets = redis::pipe();
    for name in names.iter().rev() {
        sets.set(name, "owner");
    }
    sets.exec(&mut server.connect()).unwrap();
    let listed = tool(&server, "ls --json").json();
    let listed = listed.as_array().unwrap().iter();
    assert!(listed.map(|lock| &lock["name"]).eq(&names));

    let (_, closed) = std::io::pipe().unwrap();
    Outcome::of(command(&server, "ls").stdout(closed)).success();
}

#[test]
fn show_gives_the_holders_and_the_queue() {
    let server = Server::start(&[]);
    let token = acquire(&server, "file", "ann", &["SHARED", "RANGE", "0", "10"]);
    let mut waiter = std::net::TcpStream::connect(("127.0.0.1", server.port)).unwrap();
    write!(waiter, "LOCK.ACQUIRE file bob 90000 WAIT 600000\r\n").unwrap();
    let show = || tool(&server, "show file --json").json();
    let first = wait_for("the waiter", || show()["waiters"].get(0).cloned());
    assert_eq!(first["owner"], "bob");
    assert_eq!(show()["holders"][0]["range"], json!([0, 10]));

    let tables = tool(&server, "show file").success();
    assert_eq!(cell(&tables, "ann", "TOKEN"), token.to_string());
    assert_eq!(cell(&tables, "ann", "RANGE"), "0..10");
    assert_eq!(cell(&tables, "bob", "TTL"), "1m 30s");
    let address = waiter.local_addr().unwrap().to_string();
    assert_eq!(cell(&tables, "bob", "ADDRESS"), address);

    let free = tool(&server, "show free").success();
    assert_eq!(cell(&free, "free", "HOLDERS"), "0");
}

#[test]
fn show_gives_a_session_and_what_is_tied_to_it() {
    let server = Server::start(&[]);
    let token = acquire(&server, "web-1", "ann", &[]).to_string();
    acquire(&server, "job", "bob", &["SESSION", "web-1", &token]);
    let tied = tool(&server, "show job").success();
    assert_eq!(cell(&tied, "bob", "SESSION"), "web-1");
    let session = tool(&server, "show web-1").success();
    assert_eq!(cell(&session, "web-1", "TIED"), "1");
}

#[test]
fn break_needs_the_token_and_shows_in_that_names_history() {
    let server = Server::start(&[]);
    let other = acquire(&server, "job1", "bob", &[]);
    let token = acquire(&server, "job[1]", "ann", &[]);
    tool(&server, &format!("break job[1] {other}")).fails(1, "no lease on job[1]");
    tool(&server, &format!("break job[1] {token} --reason stuck")).success();
    assert!(!call::<bool>(&server, ("EXISTS", "job[1]")));
    assert_eq!(
        tool(&server, &format!("break job1 {other} --json")).json(),
        json!({ "name": "job1", "token": other, "broken": true })
    );
    let tables = tool(&server, "show job[1]").success();
    assert_eq!(cell(&tables, "ann", "REASON"), "stuck");
    assert!(!tables.contains("bob"), "{tables}");
}

#[test]
fn control_characters_never_reach_the_terminal() {
    let server = Server::start(&[]);
    let name = "é\x1b[2J\n\u{9b}\u{202e}\\";
    acquire(&server, name, name, &[]);
    call::<()>(&server, ("SET", b"raw\xff", "owner"));
    let escaped = r"é\u{1b}[2J\n\u{9b}\u{202e}\\";
    let table = tool(&server, "ls").success();
    assert!(
        table.contains(escaped) && table.contains(r"raw\xff"),
        "{table}"
    );
    let tables = tool(&server, &format!("show {name}")).success();
    assert_eq!(tables.matches(escaped).count(), 2, "{tables}");
    tool(&server, &format!("break {name} 1")).fails(1, escaped);

    let text = tool(&server, &format!("show {name} --json")).success();
    assert!(text.contains(r#""é\u001b[2J\n\u009b\u202e\\""#), "{text}");
    assert_eq!(serde_json::from_str::<Value>(&text).unwrap()["name"], name);
}

#[test]
fn ping_fails_until_the_server_is_serving() {
    let server = Server::start(&["--start-wait", "1h"]);
    tool(&server, "ping").fails(69, "LOADING");
    tool(&server, "ping --wait 200ms").fails(69, "LOADING");
    server.signal(SIGSTOP);
    tool(&server, "ping --timeout 200ms").fails(69, "timed out");

    let server = Server::start(&["--start-wait", "1s"]);
    for line in ["ping --wait", "ping --wait 1m"] {
        tool(&server, line).pong();
    }
}

#[test]
fn urls_are_tried_in_turn() {
    let (server, loading) = (Server::start(&[]), Server::start(&["--start-wait", "1h"]));
    let [silent, closing] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [silent_url, closing_url] =
        [&silent, &closing].map(|bad| format!("redis://{}", bad.local_addr().unwrap()));
    std::thread::spawn(move || closing.incoming().for_each(drop));
    let bad = format!("--url {silent_url},{closing_url} --url {}", loading.url());
    tool(&server, &format!("ls {bad}")).fails(69, "LOADING");
    tool(&server, &format!("ls {bad} --url {}", server.url())).success();
}

#[test]
fn a_url_picks_the_database() {
    let server = Server::start(&[]);
    acquire(&server, "job", "ann", &[]);
    let other = tool(&server, &format!("ls --json --url {}/1", server.url()));
    assert_eq!(other.json(), json!([]));
}

#[test]
fn ls_show_and_break_say_which_database_has_the_lock() {
    let server = Server::start(&[]);
    let mut connection = server.connect();
    support::call::<()>(&mut connection, "SELECT 2").unwrap();
    let token: u64 = support::call(&mut connection, "LOCK.ACQUIRE billing:a ann 600000").unwrap();
    assert_eq!(
        tool(&server, "ls billing:*").success(),
        "No locks in database 0.\nDatabase 2 has some: add --db 2\n"
    );
    assert_eq!(tool(&server, "ls other:*").success(), "No locks.\n");
    let free = tool(&server, "show billing:a").success();
    assert!(
        free.contains("Database 2 has this name: add --db 2"),
        "{free}"
    );
    let json = tool(&server, "show billing:a --json").json();
    assert_eq!(json["other_databases"], json!([2]));

    let table = tool(&server, "ls billing:* --db 2").success();
    assert_eq!(cell(&table, "billing:a", "TOKEN"), token.to_string());
    tool(&server, &format!("break billing:a {token}")).fails(1, "add --db 2");
    tool(&server, &format!("break billing:a {token} --db 2")).success();
    tool(&server, "ls --db 16").fails(2, "16");
}

#[test]
fn ls_finds_locks_by_owner_and_address_in_every_database() {
    let server = Server::start(&[]);
    acquire(&server, r"App\Jobs\SendMail", "web-1:7", &[]);
    let mut other = std::net::TcpStream::connect(("127.0.0.1", server.port)).unwrap();
    write!(other, "SELECT 9\r\nSET report web-2:7\r\n").unwrap();
    let found = |line: &str| {
        let locks = tool(&server, &format!("ls --json {line}")).json();
        let place = |lock: &Value| json!([lock["db"], lock["name"]]);
        Vec::from_iter(locks.as_array().unwrap().iter().map(place))
    };
    let both = [json!([0, r"App\Jobs\SendMail"]), json!([9, "report"])];
    wait_for("both", || (found("--owner web-*") == both).then_some(()));
    assert_eq!(found("--address 127.0.0.1"), both);
    assert_eq!(found("--owner web-1:7"), both[..1]);
    assert_eq!(
        found(&format!("--address {}", other.local_addr().unwrap())),
        both[1..]
    );
    assert_eq!(found("--owner web-* --db 9"), both[1..]);
    assert_eq!(found("--address 127.0.0.10"), both[..0]);

    let table = tool(&server, r"ls App\Jobs\SendMail").success();
    assert_eq!(cell(&table, r"App\Jobs\SendMail", "HOLDERS"), "1");
    let hint = tool(&server, r"ls App\Jobs\*").success();
    assert!(hint.contains(r"anything is \\*"), "{hint}");
    let table = tool(&server, r"ls App\Jobs\\*").success();
    assert_eq!(cell(&table, r"App\Jobs\SendMail", "HOLDERS"), "1");
}

#[test]
fn ls_blocked_names_the_holder_in_any_database() {
    let server = Server::start(&["--blocked-exempt", "election:*"]);
    assert_eq!(
        tool(&server, "ls --blocked").success(),
        "No name is blocked.\n"
    );
    let mut connection = server.connect();
    support::call::<()>(&mut connection, "SELECT 2").unwrap();
    let table = wait_for("a second of polling", || {
        for name in ["election:1", "stuck"] {
            support::call::<()>(&mut connection, &format!("SET {name} ann NX")).unwrap();
        }
        Some(tool(&server, "ls --blocked").success()).filter(|table| table.contains("stuck"))
    });
    assert_eq!(cell(&table, "stuck", "DB"), "2");
    assert_eq!(cell(&table, "stuck", "HOLDER "), "ann");
    assert!(!table.contains("election"), "{table}");
    assert_eq!(
        tool(&server, "ls --blocked other:* --json").json(),
        json!([])
    );
    assert!(
        tool(&server, "show stuck --db 2")
            .success()
            .contains("BLOCKED")
    );
}

#[test]
fn show_keeps_a_break_and_a_flush_behind_any_number_of_expiries() {
    let server = Server::start(&[]);
    let token = acquire(&server, "job", "ann", &[]);
    tool(&server, &format!("break job {token} --reason stuck")).success();
    acquire(&server, "job", "bob", &[]);
    call::<()>(&server, "FLUSHDB");
    let mut sets = redis::pipe();
    for number in 0..1001 {
        sets.pset_ex(format!("rate:{number}"), 1, 1);
    }
    sets.exec(&mut server.connect()).unwrap();
    let tables = wait_for("the expiries", || {
        let tables = tool(&server, "show job").success();
        Some(tables).filter(|it| it.contains("history of expiries goes back only"))
    });
    assert_eq!(cell(&tables, "ann", "REASON"), "stuck");
    assert_eq!(cell(&tables, "-", "EVENT"), "flushed");
}

#[test]
fn a_password_comes_from_a_flag_a_file_the_environment_or_the_url() {
    let server = Server::start(&["--password", PASSWORD]);
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, format!("{PASSWORD}\r\n")).unwrap();
    let path = file.path().to_str().unwrap();
    let in_url = format!("redis://:{PASSWORD}@127.0.0.1:{}", server.port);
    for (flag, variable, value) in [
        ("--password", "LEASEHOLD_PASSWORD", PASSWORD),
        ("--password-file", "LEASEHOLD_PASSWORD_FILE", path),
        ("--url", "LEASEHOLD_URL", &in_url),
    ] {
        tool(&server, &format!("ping {flag} {value}")).pong();
        Outcome::of(command(&server, "ping").env(variable, value)).pong();
        let help = Outcome::of(command(&server, "ping --help").env(variable, value));
        assert!(!help.success().contains(PASSWORD));
    }
    tool(&server, "ping --wait").fails(1, "a password is needed");
    tool(&server, &format!("ping --password -{PASSWORD}")).fails(1, "not accepted");
    server.signal(SIGSTOP);
    tool(&server, &format!("ping --timeout 100ms --url {in_url}")).fails(69, "timed out");
}

#[test]
fn a_bad_url_is_not_repeated() {
    let server = Server::start(&[]);
    let host = format!("127.0.0.1:{}", server.port);
    for url in [
        format!("http://:{PASSWORD}@{host}"),
        format!("redis://:{PASSWORD}@{host}/not-a-number"),
        format!("redis://:a/{PASSWORD}@{host}"),
        format!("redis://:a,{PASSWORD}@{host}"),
        format!("redis://{host}#{PASSWORD}@{host}"),
    ] {
        tool(&server, &format!("ping --url {url}")).fails(1, "is not valid");
    }
}

#[test]
fn a_unix_socket_works_by_url_and_by_the_servers_variable() {
    let dir = tempfile::tempdir().unwrap();
    let path = format!("{}/socket", dir.path().display());
    let server = Server::start(&["--unix-socket", &path]);
    tool(&server, &format!("ping --wait 30s --url unix://{path}")).pong();
    let mut ping = command(&server, "ping");
    Outcome::of(ping.env("LEASEHOLD_UNIX_SOCKET", &path)).pong();
    fs::remove_file(&path).unwrap();
    Outcome::of(&mut ping).fails(69, &path);
}

#[test]
fn tls_checks_both_sides() {
    let dir = tempfile::tempdir().unwrap();
    let [(cert, key), (client_cert, client_key)] = ["server", "client"].map(|side| {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let stem = dir.path().join(side).display().to_string();
        let (cert, key) = (format!("{stem}.crt"), format!("{stem}.key"));
        fs::write(&cert, made.cert.pem()).unwrap();
        fs::write(&key, made.signing_key.serialize_pem()).unwrap();
        (cert, key)
    });
    let flags = format!("--tls-cert {cert} --tls-key {key} --tls-client-ca {client_cert}");
    let server = Server::start(&Vec::from_iter(flags.split(' ')));
    let ping = format!("ping --url rediss://127.0.0.1:{}", server.port);
    let identity = format!("--tls-cert {client_cert} --tls-key {client_key}");
    tool(&server, &format!("{ping} --tls-ca {cert} {identity}")).pong();
    tool(&server, &format!("{ping} --tls-ca {cert}")).fails(69, "no server");
    tool(
        &server,
        &format!("{ping} --tls-ca {client_cert} {identity}"),
    )
    .fails(69, "certificate");
    tool(&server, &format!("{ping} --tls-ca {cert}.gone")).fails(1, "cannot read");
    tool(&server, &format!("ping --tls-ca {cert}")).fails(1, "rediss://");
}

#[test]
fn watch_prints_the_holder_and_each_change() {
    let server = Server::start(&[]);
    let mut watch = command(&server, "watch leader --count 3");
    let mut watch = watch.stdout(std::process::Stdio::piped()).spawn().unwrap();
    let output = std::io::BufReader::new(watch.stdout.take().unwrap());
    let mut lines = std::io::BufRead::lines(output).map(Result::unwrap);
    assert!(lines.next().unwrap().ends_with("Z  0  (no holder)"));
    let token = acquire(&server, "leader", "ann\n", &[]);
    assert!(
        lines
            .next()
            .unwrap()
            .ends_with(&format!(r"Z  {token}  ann\n"))
    );
    let line = tool(&server, "watch leader --count 1 --json").json();
    assert_eq!(
        [&line["token"], &line["owner"]],
        [&json!(token), &json!("ann\n")]
    );
    call::<()>(&server, ("DEL", "leader"));
    assert!(lines.next().unwrap().ends_with("Z  0  (no holder)"));
    assert!(watch.wait().unwrap().success());
}

#[test]
fn deadlocks_gives_the_token_that_opens_a_cycle() {
    let server = Server::start(&[]);
    assert_eq!(tool(&server, "deadlocks").success(), "No deadlocks.\n");
    acquire(&server, "x", "ann", &[]);
    let token = acquire(&server, "y", "bob", &[]);
    let _waiters = [("y", "ann"), ("x", "bob")].map(|wait| {
        let (mut connection, mut request) = (server.connect(), redis::cmd("LOCK.ACQUIRE"));
        request.arg(wait).arg((600_000, "WAIT", 600_000));
        let sent = connection.send_packed_command(&request.get_packed_command());
        sent.map(|()| connection).unwrap()
    });
    let table = wait_for("a cycle", || {
        Some(tool(&server, "deadlocks").success()).filter(|it| it.contains("cycle of 2 waits"))
    });
    let (_, rows) = table.split_once('\n').unwrap();
    assert_eq!(cell(rows, "ann", "WAITS FOR"), "bob");
    assert_eq!(cell(rows, "ann", "TOKEN"), token.to_string());
    let cycles = tool(&server, "deadlocks --json").json();
    assert_eq!(cycles[0]["waits"].as_array().unwrap().len(), 2);
    assert_eq!(tool(&server, "deadlocks --json --db 1").json(), json!([]));
    tool(&server, &format!("break y {token}")).success();
    assert_eq!(tool(&server, "deadlocks --json").json(), json!([]));
}
