//! A proxy that makes a near port seem far away. It runs on threads of its own, because tokio's
//! timers would add a millisecond each way.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use socket2::SockRef;

/// Takes no more connections once it is dropped. Those that it carries end with their server.
pub(crate) struct Delay {
    listener: TcpListener,
}

impl Delay {
    /// Listens on `host` and `port`, and carries each connection to that port of 127.0.0.1.
    pub(crate) fn start(host: Ipv4Addr, port: u16, round_trip: Duration) -> Result<Self> {
        let listener = TcpListener::bind((host, port))?;
        let accepting = listener.try_clone()?;
        thread::spawn(move || {
            while let Ok((caller, _)) = accepting.accept() {
                // If the server is not up yet, the caller sees its connection close.
                let _ = join(caller, port, round_trip / 2);
            }
        });
        Ok(Self { listener })
    }
}

impl Drop for Delay {
    fn drop(&mut self) {
        // This ends the wait in `accept`.
        let _ = SockRef::from(&self.listener).shutdown(Shutdown::Both);
    }
}

fn join(caller: TcpStream, port: u16, one_way: Duration) -> io::Result<()> {
    let server = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    carry(caller.try_clone()?, server.try_clone()?, one_way)?;
    carry(server, caller, one_way)
}

/// Reading goes on while earlier bytes wait, so the delay does not limit the bandwidth.
fn carry(mut from: TcpStream, mut to: TcpStream, one_way: Duration) -> io::Result<()> {
    to.set_nodelay(true)?;
    let (sender, in_flight) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer)
            && (sender.send((Instant::now() + one_way, buffer[..length].to_vec()))).is_ok()
        {
        }
    });
    thread::spawn(move || {
        let _ = in_flight.iter().try_for_each(|(due, bytes)| {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&bytes)
        });
        let _ = to.shutdown(Shutdown::Both);
    });
    Ok(())
}
