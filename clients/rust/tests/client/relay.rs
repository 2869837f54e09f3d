//! A way to the server on which a test can hold back what chosen connections send.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use leasehold_client::Client;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::rig::Server;

pub struct Relay {
    pub url: String,
    pub client: Client,
    accepted: Arc<AtomicUsize>,
    ended: Arc<AtomicUsize>,
    stalled: watch::Sender<Option<usize>>,
}

impl Relay {
    pub async fn to(server: &Server) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("redis://{}", listener.local_addr().unwrap());
        let (accepted, stalled) = (Arc::<AtomicUsize>::default(), watch::Sender::new(None));
        let (port, count, stalls) = (server.port, accepted.clone(), stalled.subscribe());
        let ended = Arc::<AtomicUsize>::default();
        let ends = ended.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let server = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
                let number = count.fetch_add(1, SeqCst);
                let (stalls, ends) = (stalls.clone(), ends.clone());
                tokio::spawn(async move {
                    relay(client, server, number, stalls).await;
                    ends.fetch_add(1, SeqCst);
                });
            }
        });
        Self {
            client: Client::from_url(&url).unwrap(),
            url,
            accepted,
            ended,
            stalled,
        }
    }

    pub fn connections_made(&self) -> usize {
        self.accepted.load(SeqCst)
    }

    pub fn connections_ended(&self) -> usize {
        self.ended.load(SeqCst)
    }

    /// The server sees no more of the newest connection, not even its end, until `resume`.
    pub fn stall_newest(&self) {
        self.stalled.send_replace(Some(self.connections_made() - 1));
    }

    pub fn resume(&self) {
        self.stalled.send_replace(None);
    }
}

async fn relay(
    mut client: TcpStream,
    mut server: TcpStream,
    number: usize,
    mut stalled: watch::Receiver<Option<usize>>,
) {
    let ((mut requests, mut to_client), (mut replies, mut to_server)) =
        (client.split(), server.split());
    let forward = async {
        let mut buffer = [0; 4096];
        loop {
            let length = requests.read(&mut buffer).await.unwrap_or(0);
            let _ = stalled.wait_for(|it| *it != Some(number)).await;
            if length == 0 || to_server.write_all(&buffer[..length]).await.is_err() {
                return to_server.shutdown().await;
            }
        }
    };
    let _ = tokio::join!(forward, copy(&mut replies, &mut to_client));
}
