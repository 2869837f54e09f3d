//! Certificates and passwords that change while the server runs.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use rcgen::{CertificateParams, KeyPair, date_time_ymd};
use redis::Client;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, HandshakeKind, RootCertStore, StreamOwned};

use super::Files;
use crate::support::{PATIENCE, Process, call, leasehold, wait_for};

type Session = StreamOwned<ClientConnection, TcpStream>;

impl Files {
    /// Trusts this authority, and shows the client certificate of `identity`.
    fn client(&self, identity: &Self) -> Arc<ClientConfig> {
        let certificate = |path| CertificateDer::from_pem_file(path).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(certificate(self.path("ca.pem"))).unwrap();
        let key = PrivateKeyDer::from_pem_file(identity.path("client.key")).unwrap();
        #[allow(deprecated, reason = "it is the provider that the server has")]
        let provider = rustls::crypto::ring::default_provider();
        let config = ClientConfig::builder_with_provider(provider.into());
        let config = config.with_safe_default_protocol_versions().unwrap();
        let config = config.with_root_certificates(roots);
        let chain = vec![certificate(identity.path("client.pem"))];
        Arc::new(config.with_client_auth_cert(chain, key).unwrap())
    }

    /// Replaces the server's certificate with one that is its own authority, in `ca.pem`.
    fn self_sign(&self, from: i32, until: i32) {
        let mut subject = CertificateParams::new(["127.0.0.1".into()]).unwrap();
        subject.not_before = date_time_ymd(from, 1, 1);
        subject.not_after = date_time_ymd(until, 1, 1);
        let key = KeyPair::generate().unwrap();
        let certificate = subject.self_signed(&key).unwrap().pem();
        self.write("server.key", &key.serialize_pem());
        self.write("server.pem", &certificate);
        self.write("ca.pem", &certificate);
    }
}

fn dial(port: u16, client: &Arc<ClientConfig>) -> Session {
    let socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let session = ClientConnection::new(client.clone(), "127.0.0.1".try_into().unwrap());
    StreamOwned::new(session.unwrap(), socket)
}

fn ping(session: &mut Session) -> io::Result<()> {
    let mut answer = [0; 7];
    session.write_all(b"PING\r\n")?;
    session.read_exact(&mut answer)?;
    assert_eq!(&answer, b"+PONG\r\n");
    Ok(())
}

fn metrics(server: &Process, client: &Arc<ClientConfig>) -> io::Result<String> {
    let log = server.log();
    let (_, page) = log.split_once("https://127.0.0.1:").unwrap();
    let mut session = dial(page.split_once('/').unwrap().0.parse().unwrap(), client);
    session.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
    io::read_to_string(session)
}

#[track_caller]
fn expect_metric(server: &Process, client: &Arc<ClientConfig>, line: &str) {
    let page = metrics(server, client).unwrap();
    assert!(page.contains(&format!("\nleasehold_{line}\n")), "{page}");
}

fn may_log_in(server: &Process, password: &str) -> bool {
    let url = format!("redis://:{password}@127.0.0.1:{}", server.port);
    Client::open(url).unwrap().get_connection().is_ok()
}

#[test]
fn both_ports_take_a_new_certificate_and_authority_and_open_connections_stay() {
    let (files, next) = (Files::new(), Files::new());
    files.write("clients.pem", &files.read("ca.pem"));
    let server = files.serve(&[
        "--http-port=0",
        "--tls-client-ca",
        &files.path("clients.pem"),
    ]);
    let (old, stale, new) = (
        files.client(&files),
        next.client(&files),
        next.client(&next),
    );
    let serves = |client| {
        let redis = ping(&mut dial(server.port, client)).is_ok();
        assert_eq!(metrics(&server, client).is_ok(), redis);
        redis
    };
    let mut open = dial(server.port, &old);
    ping(&mut open).unwrap();

    for name in ["server.pem", "server.key"] {
        files.write(name, &next.read(name));
    }
    assert!(server.reload("tls").contains("reloaded tls"));
    assert_eq!([&old, &stale, &new].map(serves), [false, true, false]);
    let mut resumed = dial(server.port, &stale);
    ping(&mut resumed).unwrap();
    assert_eq!(resumed.conn.handshake_kind(), Some(HandshakeKind::Resumed));

    files.write("clients.pem", &next.read("ca.pem"));
    server.reload("tls");
    assert_eq!([&old, &stale, &new].map(serves), [false, false, true]);
    ping(&mut open).unwrap();
}

#[test]
fn a_bad_or_half_written_file_leaves_the_old_in_force_and_is_reported() {
    let (files, next) = (Files::new(), Files::new());
    let client = files.client(&files);
    let server = files.serve(&["--http-port=0", "--tls-client-ca", &files.path("ca.pem")]);
    let half_a_chain = files.read("server.pem") + &files.read("ca.pem")[..200];
    let not_x509 = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
    for (name, text) in [
        ("server.pem", ""),
        ("server.pem", &half_a_chain),
        ("server.pem", not_x509),
        ("server.pem", &next.read("server.pem")),
        ("server.key", &next.read("server.key")),
        ("server.key", &next.read("server.key")[..100]),
        ("ca.pem", &next.read("ca.pem")[..200]),
    ] {
        let good = files.read(name);
        files.write(name, text);
        let line = server.reload("tls");
        assert!(line.contains("ERROR") && line.contains(name), "{line}");
        ping(&mut dial(server.port, &client)).unwrap();
        expect_metric(&server, &client, r#"reload_failing{file="tls"} 1"#);
        files.write(name, &good);
        server.reload("tls");
        expect_metric(&server, &client, r#"reload_failing{file="tls"} 0"#);
    }
}

#[test]
fn the_expiry_is_reported_and_a_valid_certificate_is_not_replaced_by_an_invalid_one() {
    let files = Files::new();
    files.self_sign(2000, 2001);
    let server = files.serve(&["--http-port=0"]);
    let warning = "WARN the certificate is valid only from 2000-01-01T00:00:00Z";
    wait_for(warning, || server.log().contains(warning).then_some(()));

    files.self_sign(2000, 2200);
    let client = files.client(&files);
    let line = server.reload("tls");
    assert!(line.contains("expires at 2200-01-01T00:00:00Z"), "{line}");
    for (from, until) in [(2000, 2001), (2300, 2301)] {
        files.self_sign(from, until);
        let line = server.reload("tls");
        assert!(
            line.contains("ERROR") && line.contains("valid only"),
            "{line}"
        );
        let expiry = "certificate_expiry_timestamp_seconds 7258118400";
        expect_metric(&server, &client, expiry);
    }
}

#[test]
fn the_password_file_may_hold_the_old_and_the_new_and_a_bad_one_changes_nothing() {
    let files = Files::new();
    files.write("password", "first-sesame\n");
    let server = Process::start(&["--password-file", &files.path("password")]);
    let mut open = server.connect();
    call::<()>(&mut open, "AUTH first-sesame").unwrap();
    for (text, logged, accepted) in [
        (
            "\u{feff}first-sesame\r\nnext-sesame\r\n",
            "two passwords",
            [true, true],
        ),
        ("next-sesame", "one password", [false, true]),
        ("", "is empty", [false, true]),
        (
            "first-sesame\nsesame\nsesame\n",
            "has 3 lines",
            [false, true],
        ),
        ("# for billing\nfirst-sesame\n", "a comment", [false, true]),
    ] {
        files.write("password", text);
        let line = server.reload("password-file");
        assert!(line.contains(logged), "{line}");
        let found = ["first-sesame", "next-sesame"].map(|it| may_log_in(&server, it));
        assert_eq!(found, accepted, "{text:?}");
        call::<()>(&mut open, "SET job me").unwrap();
    }
    assert!(!server.log().contains("sesame"));
}

#[test]
fn a_tool_tries_both_passwords_of_its_file() {
    let (files, server) = (Files::new(), Process::start(&["--password=right"]));
    for (text, status) in [
        ("right\nwrong", 0),
        ("wrong\nright", 0),
        ("wrong\nworse", 1),
    ] {
        files.write("password", text);
        let mut ping = leasehold();
        ping.args(["ping", "--timeout=30s", "--url", &server.url()]);
        let output = ping
            .args(["--password-file", &files.path("password")])
            .output();
        assert_eq!(output.unwrap().status.code(), Some(status), "{text:?}");
    }
}
