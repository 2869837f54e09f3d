//! A server on a manual clock, and a client that shows replies as one line of text.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use leasehold::{ManualClock, Server};

use crate::support::{PATIENCE, wait_for};

pub struct Scene {
    pub server: Server,
    pub clock: ManualClock,
}

impl Scene {
    pub fn new(flags: &[&str]) -> Self {
        let clock = ManualClock::new();
        let server = Server::start_with_clock(flags, clock.clone()).unwrap();
        Self { server, clock }
    }

    pub fn client(&self) -> Client {
        Client::connect(self.server.address().port())
    }

    pub fn advance(&self, millis: u64) {
        self.clock.advance(Duration::from_millis(millis));
    }

    pub fn await_info(&self, line: &str) {
        let (mut client, line) = (self.client(), format!("{line}\r\n"));
        wait_for(&line, || client.call("INFO").contains(&line).then_some(()));
    }
}

pub struct Client(pub BufReader<TcpStream>);

pub fn request(words: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let words: Vec<&[u8]> = words.iter().map(AsRef::as_ref).collect();
    redis::Cmd::new().arg(words).get_packed_command()
}

impl Client {
    pub fn connect(port: u16) -> Self {
        let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_nodelay(true).unwrap();
        Self(BufReader::new(stream))
    }

    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.get_mut().write_all(bytes.as_ref()).unwrap();
    }

    /// Sends an inline command, so quotes work as they do in redis-cli.
    pub fn send(&mut self, line: &str) {
        self.write(format!("{line}\r\n"));
    }

    pub fn call(&mut self, line: &str) -> String {
        self.send(line);
        self.reply()
    }

    pub fn call_words(&mut self, words: &[impl AsRef<[u8]>]) -> String {
        self.write(request(words));
        self.reply()
    }

    /// Runs lines of the form `COMMAND => reply`. A reply that ends in `...` is a prefix.
    #[track_caller]
    pub fn expect(&mut self, story: &str) {
        for line in story.lines().map(str::trim).filter(|line| !line.is_empty()) {
            let (command, expected) = line.split_once(" => ").unwrap();
            let reply = self.call(command);
            match expected.strip_suffix("...") {
                Some(start) => assert!(reply.starts_with(start), "{command} gave {reply}"),
                None => assert_eq!(reply, expected, "{command}"),
            }
        }
    }

    /// Strings are bare, other scalars keep their mark, and aggregates get brackets.
    pub fn reply(&mut self) -> String {
        let mut line = String::new();
        assert!(
            self.0.read_line(&mut line).unwrap() > 0,
            "the server closed the connection"
        );
        let line = line.trim_end_matches("\r\n");
        match (&line[..1], line[1..].parse::<usize>()) {
            ("_", _) | ("$" | "*", Err(_)) => "nil".into(),
            ("$" | "=", Ok(length)) => {
                let mut bytes = vec![0; length + 2];
                self.0.read_exact(&mut bytes).unwrap();
                String::from_utf8_lossy(&bytes[..length]).into()
            }
            (kind @ ("*" | "~" | ">" | "%"), Ok(count)) => {
                let count = if kind == "%" { count * 2 } else { count };
                let items: Vec<String> = (0..count).map(|_| self.reply()).collect();
                format!("{}[{}]", kind.replace('*', ""), items.join(" "))
            }
            _ => line.into(),
        }
    }

    /// Reads until the server closes the connection, and returns how many bytes came first.
    pub fn await_close(&mut self) -> usize {
        let mut bytes = Vec::new();
        if let Err(error) = self.0.read_to_end(&mut bytes) {
            assert_eq!(error.kind(), ErrorKind::ConnectionReset);
        }
        bytes.len()
    }
}
