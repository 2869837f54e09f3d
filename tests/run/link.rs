//! A way to the server that a test can spoil.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use crate::rig::Rig;

pub struct Link {
    pub url: String,
    faults: Arc<Faults>,
}

#[derive(Default)]
struct Faults {
    is_silent: AtomicBool,
    to_lose: Mutex<Option<&'static [u8]>>,
    idle_cuts: AtomicUsize,
}

impl Link {
    pub fn to(rig: &Rig) -> Self {
        Self::cutting_idle(rig, None)
    }

    /// As a proxy does, it closes a connection whose client has sent nothing for `limit`.
    pub fn cutting_idle(rig: &Rig, limit: Option<Duration>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("redis://{}", listener.local_addr().unwrap());
        let (faults, port) = (Arc::<Faults>::default(), rig.server.port);
        let shared = faults.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let server = TcpStream::connect(("127.0.0.1", port)).unwrap();
                client.set_read_timeout(limit).unwrap();
                relay(&client, &server, shared.clone(), false);
                relay(&server, &client, shared.clone(), true);
            }
        });
        Self { url, faults }
    }

    pub fn fall_silent(&self) {
        self.faults.is_silent.store(true, SeqCst);
    }

    /// The next reply with these bytes closes the connection instead of arriving.
    pub fn lose_next(&self, part: &'static [u8]) {
        *self.faults.to_lose.lock().unwrap() = Some(part);
    }

    pub fn has_lost_it(&self) -> bool {
        self.faults.to_lose.lock().unwrap().is_none()
    }

    pub fn idle_cuts(&self) -> usize {
        self.faults.idle_cuts.load(SeqCst)
    }
}

fn relay(from: &TcpStream, to: &TcpStream, faults: Arc<Faults>, carries_replies: bool) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    thread::spawn(move || {
        let mut buffer = [0; 4096];
        let count_cut = |error: &std::io::Error| {
            let is_idle = error.kind() == std::io::ErrorKind::WouldBlock;
            faults.idle_cuts.fetch_add(is_idle.into(), SeqCst);
        };
        while let Ok(length @ 1..) = from.read(&mut buffer).inspect_err(count_cut) {
            let bytes = &buffer[..length];
            let is_in = |part: &mut &[u8]| bytes.windows(part.len()).any(|it| it == *part);
            if carries_replies && faults.to_lose.lock().unwrap().take_if(is_in).is_some() {
                break;
            }
            if !faults.is_silent.load(SeqCst) && to.write_all(bytes).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    });
}
