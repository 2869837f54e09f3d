//! TLS, its files, and the time that a connection has to prove itself.

#[path = "tls/rotation.rs"]
mod rotation;
mod support;

use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use redis::{Client, ClientTlsConfig, RedisResult, TlsCertificates};
use support::{PATIENCE, Process, call, leasehold, wait_for};
use tempfile::TempDir;

/// An authority in `ca.pem`, and `server` and `client` certificates from it, each with a `.key`.
struct Files(TempDir);

impl Files {
    fn new() -> Self {
        let files = Self(TempDir::new().unwrap());
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "ca");
        let authority =
            CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        files.write("ca.pem", &authority.pem());
        for name in ["server", "client"] {
            let key = KeyPair::generate().unwrap();
            let subject = CertificateParams::new(["127.0.0.1".into()]).unwrap();
            let certificate = subject.signed_by(&key, &authority).unwrap();
            files.write(&format!("{name}.pem"), &certificate.pem());
            files.write(&format!("{name}.key"), &key.serialize_pem());
        }
        files
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().into()
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    fn serve(&self, flags: &[&str]) -> Process {
        let (cert, key) = (self.path("server.pem"), self.path("server.key"));
        Process::start(&[&["--tls-cert", &cert, "--tls-key", &key], flags].concat())
    }

    /// Takes a lock, trusting this authority and showing the client certificate of `identity`.
    fn lock(&self, server: &Process, identity: Option<&Self>) -> RedisResult<Option<String>> {
        let certificates = TlsCertificates {
            root_cert: Some(self.read("ca.pem").into()),
            client_tls: identity.map(|files| ClientTlsConfig {
                client_cert: files.read("client.pem").into(),
                client_key: files.read("client.key").into(),
            }),
        };
        let url = format!("rediss://127.0.0.1:{}", server.port);
        let mut connection = Client::build_with_tls(url, certificates)?.get_connection()?;
        call(&mut connection, "SET job me NX")
    }
}

/// Sends the bytes, and returns all that comes back before the server closes the connection.
fn answer_until_closed(port: u16, bytes: &[u8]) -> String {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(bytes).unwrap();
    let mut answer = Vec::new();
    if let Err(error) = stream.read_to_end(&mut answer) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }
    String::from_utf8_lossy(&answer).into()
}

#[test]
fn only_a_client_that_speaks_tls_and_trusts_the_server_gets_a_lock() {
    let files = Files::new();
    let server = files.serve(&[]);
    assert!(!answer_until_closed(server.port, b"SET job plain NX\r\n").contains("OK"));
    assert!(Files::new().lock(&server, None).is_err());
    assert_eq!(files.lock(&server, None).unwrap().unwrap(), "OK");
    assert_eq!(files.lock(&server, None).unwrap(), None);
}

#[test]
fn a_client_certificate_must_come_from_the_authority() {
    let files = Files::new();
    let server = files.serve(&["--tls-client-ca", &files.path("ca.pem")]);
    assert!(files.lock(&server, None).is_err());
    assert!(files.lock(&server, Some(&Files::new())).is_err());
    assert_eq!(files.lock(&server, Some(&files)).unwrap().unwrap(), "OK");
}

#[test]
fn one_file_may_hold_the_key_and_the_chain_as_windows_saves_it() {
    let files = Files::new();
    let all = ["server.key", "server.pem", "ca.pem"].map(|name| files.read(name));
    let all = all.join("a remark\n").replace('\n', "\r\n");
    files.write("server.pem", &format!("\u{feff}{all}"));
    files.write("server.key", &all);
    assert_eq!(files.lock(&files.serve(&[]), None).unwrap().unwrap(), "OK");
}

#[test]
fn a_bad_file_is_named_and_its_key_is_not_shown() {
    let files = Files::new();
    files.write("empty", "");
    files.write("cut.pem", &files.read("server.pem")[..200]);
    let key = files.read("server.key");
    files.write("one-line.key", &key.replace('\n', " "));
    let secret = key.lines().nth(2).unwrap();
    let secret_as_numbers = format!("{:?}", secret.as_bytes());
    for (cert, key, ca, culprit) in [
        ("missing", "server.key", "ca.pem", "missing"),
        ("empty", "server.key", "ca.pem", "empty"),
        ("cut.pem", "server.key", "ca.pem", "cut.pem"),
        ("server.key", "server.pem", "ca.pem", "server.key"),
        ("server.pem", "ca.pem", "ca.pem", "ca.pem"),
        ("server.pem", "client.key", "ca.pem", "client.key"),
        ("server.pem", "server.key", "empty", "empty"),
        ("server.pem", "one-line.key", "ca.pem", "one-line.key"),
        ("one-line.key", "server.key", "ca.pem", "one-line.key"),
    ] {
        let mut command = assert_cmd::Command::from_std(leasehold());
        command.current_dir(&files.0).timeout(PATIENCE);
        command.args([
            "--port=0",
            "--tls-cert",
            cert,
            "--tls-key",
            key,
            "--tls-client-ca",
            ca,
        ]);
        let refusal = command.assert().code(1);
        let message = String::from_utf8_lossy(&refusal.get_output().stderr);
        assert!(
            message.contains(culprit) && message.lines().count() == 1,
            "{message}"
        );
        assert!(!message.contains(secret), "{message}");
        assert!(
            !message.contains(secret_as_numbers.trim_matches(['[', ']'])),
            "{message}"
        );
    }
}

#[test]
fn an_unfinished_handshake_is_closed_on_both_ports() {
    let server = Files::new().serve(&["--handshake-timeout", "100ms", "--http-port", "0"]);
    let log = server.log();
    let (_, page) = log.split_once("https://127.0.0.1:").unwrap();
    let http_port = page.split_once('/').unwrap().0.parse().unwrap();
    for port in [server.port, http_port] {
        assert_eq!(answer_until_closed(port, b""), "");
        assert_eq!(answer_until_closed(port, b"\x16\x03\x01"), "");
    }
}

#[test]
fn a_client_that_does_not_authenticate_is_closed_and_one_that_does_stays() {
    let server = Process::start(&["--password", "sesame", "--handshake-timeout", "1s"]);
    let client = Client::open(format!("redis://:sesame@127.0.0.1:{}", server.port)).unwrap();
    let mut earlier = wait_for("AUTH to be in time", || client.get_connection().ok());
    for attempt in ["", "AUTH wrong\r\n", "*2\r\n$4\r\nAUTH\r\n$6\r\nses"] {
        assert!(!answer_until_closed(server.port, attempt.as_bytes()).contains("+OK"));
    }
    assert_eq!(call::<String>(&mut earlier, "PING").unwrap(), "PONG");
}
