//! The HTTP port: health, metrics, its guards and limits, and what the status page is told.

mod support;

use std::io::{Read, Write};
use std::net::TcpStream;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use support::{PATIENCE, Process, call, wait_for};

const GUARDED: [&str; 8] = [
    "/",
    "/app.js",
    "/metrics",
    "/api/overview",
    "/api/activity",
    "/api/longest",
    "/api/search?text=a",
    "/api/lock?db=0&id=61",
];

struct Site {
    server: Process,
    address: String,
}

struct Answer {
    status: u16,
    head: String,
    body: String,
}

impl Site {
    fn start(flags: &[&str]) -> Self {
        let server = Process::start(&[&["--http-port", "0"], flags].concat());
        let log = server.log();
        let (_, url) = log.split_once("the status page is at http://").unwrap();
        let address = url.split_once('/').unwrap().0.to_owned();
        Self { server, address }
    }

    fn dial(&self) -> TcpStream {
        let stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
    }

    fn request(&self, method_and_path: &str, header: &str) -> Answer {
        let (mut stream, mut text) = (self.dial(), String::new());
        let request =
            format!("{method_and_path} HTTP/1.1\r\nconnection: close\r\n{header}\r\n\r\n");
        stream.write_all(request.as_bytes()).unwrap();
        // A refusal with input unread ends in a reset.
        _ = stream.read_to_string(&mut text);
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        Answer {
            status: head[9..12].parse().unwrap(),
            head: head.into(),
            body: body.into(),
        }
    }

    fn get(&self, path: &str) -> Answer {
        self.request(&format!("GET {path}"), "host: localhost")
    }

    fn api(&self, path: &str) -> Value {
        let answer = self.get(&format!("/api/{path}"));
        assert_eq!(answer.status, 200, "{}", answer.body);
        serde_json::from_str(&answer.body).unwrap()
    }

    fn run(&self, lines: &[&str]) {
        let mut connection = self.server.connect();
        for line in lines {
            call::<redis::Value>(&mut connection, line).unwrap();
        }
    }

    /// The connection of a request that is now in a queue.
    fn queue(&self, line: &str) -> TcpStream {
        let mut waiter = TcpStream::connect(("127.0.0.1", self.server.port)).unwrap();
        waiter.write_all(format!("{line}\r\n").as_bytes()).unwrap();
        self.await_metric("waiters 1");
        waiter
    }

    fn await_metric(&self, line: &str) {
        let line = format!("\nleasehold_{line}\n");
        wait_for(&line, || self.get("/metrics").body.find(&line));
    }
}

fn column(rows: &Value, field: &str) -> Value {
    rows.as_array()
        .unwrap()
        .iter()
        .map(|row| row[field].clone())
        .collect()
}

fn is_closed(mut stream: TcpStream) -> bool {
    match stream.read_to_end(&mut Vec::new()) {
        Ok(_) => true,
        Err(error) => error.kind() == std::io::ErrorKind::ConnectionReset,
    }
}

#[test]
fn a_waiting_server_is_healthy_but_not_ready_and_shows_no_locks() {
    let site = Site::start(&["--start-wait", "1h"]);
    assert_eq!(site.get("/healthz").status, 200);
    wait_for("the reason", || {
        site.get("/readyz").body.find("--start-wait")
    });
    assert_eq!(site.get("/readyz").status, 503);
    assert_eq!(site.get("/api/lock?db=0&id=61").status, 503);
    assert_eq!(site.api("overview")["population"], Value::Null);
    site.await_metric("ready 0");
}

#[test]
fn it_becomes_ready_when_the_wait_ends() {
    let site = Site::start(&["--start-wait", "200ms"]);
    wait_for("readiness", || {
        (site.get("/readyz").status == 200).then_some(())
    });
    site.run(&["SET job me NX PX 1000"]);
}

#[test]
fn metrics_count_native_and_plain_locks_and_name_none() {
    let site = Site::start(&["--max-memory", "1mb"]);
    site.run(&[
        "SET plain-lock a NX PX 600000",
        "SET plain-lock b NX PX 600000",
        "LOCK.ACQUIRE native-lock a 600000",
        "SET brief-lock a NX PX 1",
    ]);
    let _waiter = site.queue("LOCK.ACQUIRE native-lock b 600000 WAIT 600000");
    site.run(&["LOCK.RELEASE native-lock a"]);
    for line in [
        "ready 1",
        "grants_total 4",
        "refusals_total 1",
        "releases_total 1",
        "expiries_total 1",
        "breaks_total 0",
        "holders 2",
        "waiters 0",
        "clients 1",
        "max_memory_bytes 1048576",
        "wait_seconds_count 1",
        "hold_seconds_count 2",
        r#"hold_seconds_bucket{le="+Inf"} 2"#,
    ] {
        site.await_metric(line);
    }
    let page = site.get("/metrics").body;
    let mut samples = page.lines().filter(|line| !line.starts_with('#'));
    assert!(samples.all(|line| line.starts_with("leasehold_") && !line.contains("-lock")));
    assert!(!page.contains("leasehold_sync_seconds_count 0"));
    assert!(!page.contains("leasehold_cluster"));
}

#[test]
fn metrics_show_a_polled_lock_keys_with_no_ttl_and_the_listed_prefixes() {
    let site = Site::start(&["--metrics-prefix", r#"job:, job:eu:,App\"A",job:,"#]);
    site.run(&[
        "SET job:eu:1 a NX",
        "SET job:2 a PX 1",
        "SET other a PX 600000",
    ]);
    site.run(&["SET job:eu:1 b NX", "SET other b NX"]);
    for line in [
        "keys_without_ttl 1",
        "longest_blocked_seconds 0.0",
        r#"prefix_grants_total{prefix="job:"} 2"#,
        r#"prefix_grants_total{prefix="job:eu:"} 1"#,
        r#"prefix_grants_total{prefix="App\\\"A\""} 0"#,
        r#"prefix_refusals_total{prefix="job:"} 1"#,
        r#"prefix_expiries_total{prefix="job:"} 1"#,
        r#"prefix_expiries_total{prefix="job:eu:"} 0"#,
    ] {
        site.await_metric(line);
    }
    let page = wait_for("a second of polling", || {
        site.run(&["SET job:eu:1 b NX"]);
        Some(site.get("/metrics").body).filter(|it| it.contains("\nleasehold_blocked_names 1\n"))
    });
    assert!(!page.contains("longest_blocked_seconds 0"), "{page}");
}

#[test]
fn the_password_guards_everything_but_health() {
    let site = Site::start(&["--password", "op:en sé"]);
    let basic = |pair: &str| format!("authorization: Basic {}", BASE64_STANDARD.encode(pair));
    let right = [
        basic(":op:en sé"),
        basic("anyone:op:en sé"),
        "authorization: bearer op:en sé".into(),
    ];
    let wrong = [
        basic("op:en sé"),
        basic("a:"),
        "authorization: Bearer op".into(),
        "a: b".into(),
    ];
    for path in GUARDED {
        let line = format!("GET {path}");
        for header in &right {
            assert_eq!(site.request(&line, header).status, 200, "{path} {header}");
        }
        for header in &wrong {
            let refusal = site.request(&line, header);
            assert_eq!(refusal.status, 401, "{path} {header}");
            assert!(refusal.head.contains("www-authenticate: Basic"));
        }
    }
    assert_eq!(site.get("/healthz").status, 200);
    wait_for("readiness", || {
        (site.get("/readyz").status == 200).then_some(())
    });
}

#[test]
fn with_no_password_only_local_names_are_answered() {
    let site = Site::start(&[]);
    let status = |path, host| {
        site.request(&format!("GET {path}"), &format!("host: {host}"))
            .status
    };
    for host in ["LocalHost:9121", "127.0.0.1", "[::1]:9121"] {
        assert_eq!(status("/metrics", host), 200, "{host}");
    }
    for path in GUARDED {
        assert_eq!(status(path, "localhost.example"), 403, "{path}");
    }
    assert_eq!(status("/healthz", "localhost.example"), 200);
}

#[test]
fn it_is_read_only_and_refuses_bad_requests() {
    let site = Site::start(&[]);
    assert!(
        site.get("/")
            .head
            .contains("content-security-policy: default-src 'none'")
    );
    assert_eq!(
        site.request("POST /api/lock?db=0&id=61", "a: b").status,
        405
    );
    assert_eq!(site.get("/nothing").status, 404);
    let long_search = format!("search?text={}", "a".repeat(2000));
    for path in ["lock?db=16&id=61", "lock?db=0&id=xyz", "lock", &long_search] {
        assert_eq!(site.get(&format!("/api/{path}")).status, 400, "{path}");
    }
    let large = format!("cookie: {}", "a".repeat(33 * 1024));
    assert_eq!(site.request("GET /healthz", &large).status, 431);
}

#[test]
fn a_connection_that_does_not_finish_its_headers_is_closed() {
    let site = Site::start(&["--handshake-timeout", "100ms"]);
    let (silent, mut slow) = (site.dial(), site.dial());
    _ = slow.write_all(b"GET /healthz HTTP/1.1\r\n");
    assert!(is_closed(silent) && is_closed(slow));
}

#[test]
fn idle_connections_make_way_for_a_probe() {
    let site = Site::start(&["--handshake-timeout", "1h"]);
    let mut idle: Vec<_> = (0..100).map(|_| site.dial()).collect();
    assert_eq!(site.get("/healthz").status, 200);
    assert!(is_closed(idle.remove(0)));
}

#[test]
fn a_lock_shows_its_holder_and_queue_then_who_broke_it() {
    let site = Site::start(&[]);
    site.run(&[
        "SELECT 3",
        "CLIENT SETNAME worker",
        "SET job first NX",
        "SET job other NX",
    ]);
    let _waiter = site.queue("SELECT 3\r\nLOCK.ACQUIRE job second 600000 WAIT 600000");
    let lock = site.api("lock?db=3&id=6a6f62");
    assert_eq!(column(&lock["holders"], "owner"), json!(["first"]));
    assert_eq!(column(&lock["waiters"], "owner"), json!(["second"]));
    assert_eq!(lock["holders"][0]["client"]["name"], "worker");

    let breaking = format!("LOCK.BREAK job {} REASON hung", lock["holders"][0]["token"]);
    site.run(&["SELECT 3", &breaking]);
    let activity = site.api("activity");
    assert_eq!(column(&activity["contended"], "name"), json!(["job"]));
    assert_eq!(column(&activity["history"], "reason"), json!(["hung"]));
    assert_eq!(
        column(&site.api("lock?db=3&id=6a6f62")["history"], "owner"),
        json!(["first"])
    );
    assert_eq!(site.api("lock?db=0&id=6a6f62")["history"], json!([]));
}

#[test]
fn a_name_that_history_has_cut_does_not_link_to_another_lock() {
    let site = Site::start(&[]);
    site.run(&[&format!("SET {} me PX 1", "a".repeat(2000))]);
    site.await_metric("expiries_total 1");
    assert_eq!(
        column(&site.api("activity")["history"], "id"),
        json!([null])
    );
}

#[test]
fn a_search_finds_a_name_as_it_is_shown_and_a_lock_by_its_holder() {
    let site = Site::start(&[]);
    site.run(&[
        r"SET App\Jobs\SendMail web-1:7",
        "CLIENT SETNAME mailer",
        r"SET App\notify web-2:7",
    ]);
    let (mail, notify) = (r"App\Jobs\SendMail", r"App\\notify");
    for (text, names) in [
        (mail, json!([mail])),
        (r"app\jobs\*", json!([mail])),
        (notify, json!([notify])),
        (r"App\notify", json!([notify])),
        ("web-1:7", json!([mail])),
        ("mailer", json!([notify])),
        ("127.0.0.1", json!([mail, notify])),
    ] {
        let found = site.api(&format!("search?text={}", text.replace('\\', "%5C")));
        assert_eq!(column(&found["locks"], "name"), names, "{text}");
    }
}

#[test]
fn rankings_and_search_reach_every_database_behind_many_keys() {
    let site = Site::start(&["--durability", "memory"]);
    site.run(&[
        "SELECT 15",
        "SET Job:Stuck me NX PX 6000000",
        "INCR counter",
    ]);
    wait_for("them to be the oldest", || {
        let age = site.api("lock?db=15&id=636f756e746572")["age_ms"].as_u64();
        age.filter(|age| *age > 1)
    });
    let mut many = redis::pipe();
    for number in (0..20_000).rev() {
        many.pset_ex(format!("job:{number}"), "me", 6_000_000);
    }
    many.exec(&mut site.server.connect()).unwrap();

    let longest = site.api("longest");
    assert_eq!(longest["expiring"].as_array().unwrap().len(), 10);
    assert_eq!(longest["expiring"][0]["name"], "Job:Stuck");
    assert_eq!(column(&longest["lasting"], "name"), json!(["counter"]));
    for text in ["b:sTu", "job:*k"] {
        let found = site.api(&format!("search?text={text}"));
        assert_eq!(column(&found["locks"], "db"), json!([15]), "{text}");
        assert_eq!(found["more"], false);
    }
    let found = site.api("search?text=job:1");
    assert_eq!(
        (&found["locks"][0]["name"], &found["more"]),
        (&json!("job:1"), &json!(true))
    );
}

#[test]
fn a_deadlock_is_counted_and_shown_until_it_is_opened() {
    let site = Site::start(&[]);
    site.await_metric("deadlocks 0");
    site.run(&["SET x ann", "SET y bob"]);
    let _waiter = site.queue("LOCK.ACQUIRE y ann 600000 WAIT 600000");
    let mut other = TcpStream::connect(("127.0.0.1", site.server.port)).unwrap();
    other
        .write_all(b"LOCK.ACQUIRE x bob 600000 WAIT 600000\r\n")
        .unwrap();
    site.await_metric("deadlocks 1");
    let activity = site.api("activity");
    assert_eq!(activity["deadlock_count"], 1);
    assert_eq!(activity["deadlocks"][0]["length"], 2);
    site.run(&["DEL x"]);
    site.await_metric("deadlocks 0");
}
