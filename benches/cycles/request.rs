//! Requests that are encoded once and patched in place, and the check of their replies.

use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Result, bail, ensure};
use memchr::memmem;

use crate::connection::Connection;

/// In an argument, stands for the digits of the cycle's number.
pub(crate) const NUMBER: &str = "{--number--}";
/// In an argument, stands for the digits of a place that the cycle's number picks.
pub(crate) const PLACE: &str = "{--place---}";
const DIGITS: usize = NUMBER.len();
const _: () = assert!(PLACE.len() == DIGITS);

/// A prime, so that consecutive cycles visit every place but land far apart.
const STRIDE: u64 = 1_000_003;

/// The first of `count` cycle numbers that nothing else in this run uses.
pub(crate) fn fresh_numbers(count: usize) -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(count as u64, Ordering::Relaxed)
}

/// An argument as it is sent in the cycle with this number.
pub(crate) fn numbered(argument: &str, number: u64) -> String {
    argument.replace(NUMBER, &format!("{number:0DIGITS$}"))
}

pub(crate) fn encode(arguments: &[&str]) -> Vec<u8> {
    let mut request = format!("*{}\r\n", arguments.len());
    for argument in arguments {
        request += &format!("${}\r\n{argument}\r\n", argument.len());
    }
    request.into_bytes()
}

/// The only reply that a request may get.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Expect {
    Line(&'static str),
    /// A bulk string of one line, which may hold [`NUMBER`].
    Bulk(&'static str),
    /// A fencing token above the last one seen.
    Token,
}

impl Expect {
    pub(crate) fn check(self, reply: &[u8], last_token: &mut u64) -> Result<()> {
        match self {
            Self::Line(line) if reply == line.as_bytes() => {}
            Self::Line(line) => bail!("expected {line}, got {}", reply.escape_ascii()),
            // This is only its first line. `Request::exchange` reads and checks the text.
            Self::Bulk(_) if reply.starts_with(b"$") && reply != b"$-1" => {}
            Self::Bulk(text) => bail!("expected {text:?}, got {}", reply.escape_ascii()),
            Self::Token => match parse_token(reply) {
                Some(token) if token > *last_token => *last_token = token,
                _ => bail!(
                    "expected a token above {last_token}, got {}",
                    reply.escape_ascii()
                ),
            },
        }
        Ok(())
    }
}

fn parse_token(reply: &[u8]) -> Option<u64> {
    str::from_utf8(reply.strip_prefix(b":")?).ok()?.parse().ok()
}

/// One command, ready to be sent for any run of cycle numbers.
#[derive(Clone)]
pub(crate) struct Request {
    /// As many copies of the encoded command as the largest batch so far.
    copies: Vec<u8>,
    length: usize,
    number_offsets: Vec<usize>,
    place_offsets: Vec<usize>,
    places: u64,
    pub(crate) expect: Expect,
    last_token: u64,
}

impl Request {
    pub(crate) fn new(arguments: &[&str], expect: Expect) -> Self {
        let encoded = encode(arguments);
        Self {
            length: encoded.len(),
            number_offsets: memmem::find_iter(&encoded, NUMBER).collect(),
            place_offsets: memmem::find_iter(&encoded, PLACE).collect(),
            copies: encoded,
            places: 1,
            expect,
            last_token: 0,
        }
    }

    /// Spreads [`PLACE`] over `0..places`.
    pub(crate) fn with_places(mut self, places: usize) -> Self {
        self.places = places as u64;
        self
    }

    /// The requests of `count` cycles, numbered from `first`.
    pub(crate) fn batch(&mut self, first: u64, count: usize) -> &[u8] {
        while self.copies.len() < count * self.length {
            self.copies.extend_from_within(..self.length);
        }
        let batch = &mut self.copies[..count * self.length];
        for (request, number) in batch.chunks_exact_mut(self.length).zip(first..) {
            patch(request, &self.number_offsets, number);
            if !self.place_offsets.is_empty() {
                patch(request, &self.place_offsets, number * STRIDE % self.places);
            }
        }
        batch
    }

    /// Sends a batch in one write, and checks every reply.
    pub(crate) async fn exchange(
        &mut self,
        connection: &mut Connection,
        first: u64,
        count: usize,
    ) -> Result<()> {
        connection.send(self.batch(first, count)).await?;
        for number in (first..).take(count) {
            let reply = connection.line().await?;
            self.expect.check(reply, &mut self.last_token)?;
            if let Expect::Bulk(text) = self.expect {
                let (text, reply) = (numbered(text, number), connection.line().await?);
                ensure!(
                    reply == text.as_bytes(),
                    "expected {text:?}, got {}",
                    reply.escape_ascii()
                );
            }
        }
        Ok(())
    }
}

fn patch(request: &mut [u8], offsets: &[usize], mut number: u64) {
    let mut digits = [0; DIGITS];
    for digit in digits.iter_mut().rev() {
        *digit = b'0' + (number % 10) as u8;
        number /= 10;
    }
    for &offset in offsets {
        request[offset..offset + DIGITS].copy_from_slice(&digits);
    }
}
