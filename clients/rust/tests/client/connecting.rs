//! URLs, users, TLS and the application's own client.

use std::fs;
use std::time::Duration;

use leasehold_client::redis::{self, ClientTlsConfig, TlsCertificates};
use leasehold_client::{Client, ErrorKind, Loss};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::rig::*;

fn write(folder: &TempDir, name: &str, text: &str) -> String {
    let path = folder.path().join(name);
    fs::write(&path, text).unwrap();
    path.to_str().unwrap().into()
}

/// Takes a lease, breaks it, and hears of that long before a renewal.
async fn use_fully(client: &Client) {
    let lease = client.lock("job").ttl(HOUR).await.unwrap();
    let info = client.info("job").await.unwrap();
    assert_eq!(info.holders[0].owner.as_deref(), Some(lease.owner()));
    let broken = client.break_lease("job", lease.token(), None).await;
    assert!(broken.unwrap());
    assert_eq!(soon(lease.lost()).await, Loss::Gone);
}

#[tokio::test]
async fn tls_works_with_a_private_authority_and_a_client_certificate() {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "ca");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let subject = CertificateParams::new(["127.0.0.1".into()]).unwrap();
    let certificate = subject.signed_by(&key, &authority).unwrap().pem();
    let folder = TempDir::new().unwrap();
    let server = Server::start(&[
        "--tls-cert",
        &write(&folder, "cert", &certificate),
        "--tls-key",
        &write(&folder, "key", &key.serialize_pem()),
        "--tls-client-ca",
        &write(&folder, "ca", &authority.pem()),
    ]);
    let tls = TlsCertificates {
        root_cert: Some(authority.pem().into()),
        client_tls: Some(ClientTlsConfig {
            client_cert: certificate.into(),
            client_key: key.serialize_pem().into(),
        }),
    };
    let url = format!("rediss://127.0.0.1:{}", server.port);
    let with_tls = |url: &str| Client::builder().url(url).tls(tls.clone()).build();
    use_fully(&with_tls(&url).unwrap()).await;
    let own = redis::Client::build_with_tls(&*url, tls.clone()).unwrap();
    use_fully(&Client::from_redis(own).unwrap()).await;

    assert_eq!(kind(with_tls(&server.url())), ErrorKind::Invalid);
    let stranger = Client::from_url(&url).unwrap().lock("job").await;
    assert!(stranger.unwrap_err().to_string().contains("certificate"));
}

#[tokio::test]
async fn the_applications_client_brings_its_database_and_protocol() {
    let server = Server::start(&[]);
    let own = redis::Client::open(server.url() + "/3?protocol=resp3").unwrap();
    let client = Client::from_redis(own.clone()).unwrap();
    use_fully(&client).await;
    let lease = client.lock("job").await.unwrap();
    let owner = (redis::cmd("GET").arg("job")).query::<String>(&mut own.get_connection().unwrap());
    assert_eq!(owner.unwrap(), lease.owner());
    assert!(!server.call::<bool>("EXISTS job"));
}

#[tokio::test]
async fn a_user_is_held_to_its_rights_and_no_password_is_shown() {
    let folder = TempDir::new().unwrap();
    let users = "user default off\nuser billing on >sesame ~job &* +@all\n";
    let server = Server::start(&["--users-file", &write(&folder, "users", users)]);
    let as_billing = |password: &str| {
        let builder = Client::builder().url(&server.url()).user("billing");
        builder.password(password).build().unwrap()
    };
    let client = as_billing("sesame");
    use_fully(&client).await;
    assert_eq!(kind(client.lock("other").await), ErrorKind::Permission);
    assert!(!format!("{client:?}").contains("sesame"));
    for client in [as_billing("sesame?"), server.client()] {
        let error = soon(client.lock("job").wait(HOUR)).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Authentication);
        assert!(!format!("{error:?}").contains("sesame"));
    }
}

#[tokio::test]
async fn a_user_that_may_not_subscribe_still_finds_a_sessions_lease_deleted() {
    let folder = TempDir::new().unwrap();
    let users = "user default on nopass ~* resetchannels +@all\n";
    let server = Server::start(&["--users-file", &write(&folder, "users", users)]);
    let client = server.client();
    let session = client.session(Duration::from_secs(10)).await.unwrap();
    let tied = client.lock("job").session(&session).await.unwrap();
    server.call::<()>("DEL job");
    assert_eq!(soon(tied.lost()).await, Loss::Gone);
    assert!(session.held());
}

#[tokio::test]
async fn a_user_that_may_not_check_still_finds_a_sessions_lease_deleted() {
    for channels in ["allchannels", "resetchannels"] {
        let folder = TempDir::new().unwrap();
        let users = format!("user default on nopass ~* {channels} +@all -lock.check\n");
        let server = Server::start(&["--users-file", &write(&folder, "users", &users)]);
        let client = server.client();
        let session = client.session(Duration::from_secs(10)).await.unwrap();
        let kept = client.lock("kept").session(&session).await.unwrap();
        let tied = client.lock("job").session(&session).await.unwrap();
        server.call::<()>("DEL job");
        assert_eq!(soon(tied.lost()).await, Loss::Gone);
        assert!(kept.held() && server.call::<bool>("EXISTS kept"));
    }
}

#[tokio::test]
async fn a_server_that_quotes_the_login_does_not_put_the_password_in_an_error() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    // As a Redis answers if it has no HELLO.
    let refusal = "-ERR unknown command 'HELLO', with args beginning with: '3' 'AUTH' 'default' \
                   'sesame' \r\n";
    tokio::spawn(async move {
        let (mut socket, _) = listener.accept().await.unwrap();
        let mut buffer = [0; 4096];
        while let Ok(length @ 1..) = socket.read(&mut buffer).await {
            let commands = buffer[..length].iter().filter(|it| **it == b'*').count();
            let replies = refusal.repeat(commands);
            socket.write_all(replies.as_bytes()).await.unwrap();
        }
    });
    let url = format!("redis://:sesame@{address}?protocol=resp3");
    let client = Client::builder().url(&url).timeout(PATIENCE);
    let error = client.build().unwrap().lock("job").await.unwrap_err();
    let text = format!("{error:?}");
    assert!(text.contains("HELLO") && !text.contains("sesame"), "{text}");
}

#[tokio::test]
async fn a_list_of_urls_is_tried_in_turn() {
    let (server, folder) = (Server::start(&[]), TempDir::new().unwrap());
    let nowhere = format!("unix://{}/socket", folder.path().display());
    use_fully(&Client::from_urls([nowhere, server.url()]).unwrap()).await;
}

#[test]
fn bad_urls_are_refused_and_not_repeated() {
    for url in [
        "",
        "http://:sesame@host",
        "redis://:a/sesame@host",
        "redis://:a,sesame@host",
        "redis://:sesame@a/1,redis://:sesame@b/2",
    ] {
        let error = Client::from_url(url).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(!format!("{error:?}").contains("sesame"));
    }
    assert_eq!(kind(Client::from_urls([""; 0])), ErrorKind::Invalid);
}
