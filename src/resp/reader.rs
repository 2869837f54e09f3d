//! Requests from bytes.
//!
//! redis-protocol recurses, has no limits and starts again on each partial frame. So a frame first
//! passes a check that looks at each byte once, refuses on the header, and allows only a flat array.

use std::ops::Range;

use redis_protocol::resp2::decode::decode_range;
use redis_protocol::resp2::types::RangeFrame;
use smallvec::SmallVec;

use super::{inline, parse_integer};
use crate::limits;

/// The longest header: a sign, a 64-bit number and a line end after the kind.
const HEADER_BYTES: usize = 23;
/// Capacity that an idle buffer may keep.
const KEPT_BYTES: usize = 128 * 1024;
const TLS_HANDSHAKE: u8 = 0x16;

/// Input after which the connection cannot go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Fault {
    #[error("invalid multibulk length")]
    BadCount,
    #[error("invalid bulk length")]
    BadLength,
    #[error("expected '$', got '{}'", .0.escape_ascii())]
    NotBulk(u8),
    #[error("expected CRLF after a bulk string")]
    NoLineEnd,
    #[error("unbalanced quotes in request")]
    UnbalancedQuotes,
    #[error("too big inline request (the limit is {} bytes)", limits::INLINE_BYTES)]
    LongLine,
    #[error(
        "invalid multibulk length (the limit is {} arguments)",
        limits::REQUEST_ARGUMENTS
    )]
    ManyArguments,
    #[error("invalid bulk length (the limit is {} bytes)", limits::ARGUMENT_BYTES)]
    LongArgument,
    #[error("too big request (the limit is {} bytes)", limits::REQUEST_BYTES)]
    LongRequest,
    #[error("unauthenticated request too big (send AUTH first)")]
    Unauthenticated,
    #[error("this port speaks the Redis protocol, not HTTP")]
    Http,
    #[error("this port does not use TLS")]
    Tls,
}

/// A command's name and arguments.
pub(crate) type Words<'a> = SmallVec<[&'a [u8]; 12]>;

/// The complete requests of one read. It goes to the engine and comes back to be used again.
#[derive(Debug, Default)]
pub(crate) struct Requests {
    bytes: Vec<u8>,
    words: Vec<Range<u32>>,
    /// Each request's share of `words`.
    spans: Vec<Range<u32>>,
    taken: usize,
    /// Comes in place of requests.
    pub fault: Option<Fault>,
}

impl Requests {
    pub(crate) fn is_empty(&self) -> bool {
        self.taken == self.spans.len() && self.fault.is_none()
    }

    pub(crate) fn pop(&mut self) -> Option<Words<'_>> {
        let wide = |range: &Range<u32>| range.start as usize..range.end as usize;
        let words = &self.words[wide(self.spans.get(self.taken)?)];
        self.taken += 1;
        Some(words.iter().map(|word| &self.bytes[wide(word)]).collect())
    }

    fn push(&mut self, words: impl Iterator<Item = Range<usize>>) {
        let first = self.words.len() as u32;
        self.words
            .extend(words.map(|word| word.start as u32..word.end as u32));
        if self.words.len() as u32 > first {
            self.spans.push(first..self.words.len() as u32);
        }
    }

    fn clear(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(KEPT_BYTES);
        for ranges in [&mut self.words, &mut self.spans] {
            ranges.clear();
            ranges.shrink_to(KEPT_BYTES / 8);
        }
        (self.taken, self.fault) = (0, None);
    }
}

#[derive(Default)]
pub(crate) struct Reader {
    /// Append what arrives. It starts at the first request that is not yet taken.
    pub buffer: Vec<u8>,
    /// How much of that request has passed the check.
    checked: usize,
    /// Its arguments still to come, once its header is read.
    missing: Option<usize>,
}

impl Reader {
    /// Moves every complete request into `requests`.
    ///
    /// A fault is reported only once the requests before it have been taken and answered, so an
    /// AUTH among them lifts the limit for what follows.
    pub(crate) fn take(&mut self, requests: &mut Requests, authenticated: bool) {
        requests.clear();
        let mut start = 0;
        while start < self.buffer.len() {
            match self.next_request(start, requests, authenticated) {
                Ok(Some(length)) => (start, self.checked) = (start + length, 0),
                Ok(None) => break,
                Err(_) if !requests.is_empty() => break,
                Err(fault) => return requests.fault = Some(fault),
            }
        }
        if start > 0 {
            std::mem::swap(&mut self.buffer, &mut requests.bytes);
            self.buffer.extend_from_slice(&requests.bytes[start..]);
        }
    }

    /// Returns the length of the request at `start`, if it is complete.
    fn next_request(
        &mut self,
        start: usize,
        requests: &mut Requests,
        authenticated: bool,
    ) -> Result<Option<usize>, Fault> {
        match self.buffer[start] {
            b'*' => {}
            TLS_HANDSHAKE => return Err(Fault::Tls),
            _ => return self.next_line(start, requests, authenticated),
        }
        let Some(length) = self.check_array(start, authenticated)? else {
            return Ok(None);
        };
        if let Ok(Some((RangeFrame::Array(items), _))) =
            decode_range(&self.buffer[start..][..length])
        {
            requests.push(items.into_iter().map(|item| match item {
                RangeFrame::BulkString((from, to)) => start + from..start + to,
                _ => unreachable!("the check allows only bulk strings"),
            }));
        }
        Ok(Some(length))
    }

    fn check_array(&mut self, start: usize, authenticated: bool) -> Result<Option<usize>, Fault> {
        let bytes = &self.buffer[start..];
        loop {
            let rest = &bytes[self.checked..];
            let missing = match (self.missing, rest.first()) {
                (Some(0), _) => {
                    self.missing = None;
                    return Ok(Some(self.checked));
                }
                (_, None) => return Ok(None),
                (Some(missing), Some(b'$')) => missing,
                (Some(_), Some(other)) => return Err(Fault::NotBulk(*other)),
                (None, _) => {
                    let Some((count, width)) = header(rest, Fault::BadCount)? else {
                        return Ok(None);
                    };
                    // Redis skips an array with a count below one.
                    let count = usize::try_from(count).unwrap_or(0);
                    if count > limits::REQUEST_ARGUMENTS {
                        return Err(Fault::ManyArguments);
                    }
                    check_size(count * b"$0\r\n\r\n".len(), authenticated)?;
                    (self.missing, self.checked) = (Some(count), width);
                    continue;
                }
            };
            let Some((length, width)) = header(rest, Fault::BadLength)? else {
                return Ok(None);
            };
            let length = usize::try_from(length).map_err(|_| Fault::BadLength)?;
            if length > limits::ARGUMENT_BYTES {
                return Err(Fault::LongArgument);
            }
            let end = width + length + 2;
            check_size(self.checked + end, authenticated)?;
            match rest.get(end - 2..end) {
                None => return Ok(None),
                Some(b"\r\n") => {
                    (self.missing, self.checked) = (Some(missing - 1), self.checked + end)
                }
                Some(_) => return Err(Fault::NoLineEnd),
            }
        }
    }

    fn next_line(
        &mut self,
        start: usize,
        requests: &mut Requests,
        authenticated: bool,
    ) -> Result<Option<usize>, Fault> {
        let rest = &self.buffer[start + self.checked..];
        let newline = memchr::memchr(b'\n', rest);
        let length = self.checked + newline.unwrap_or(rest.len());
        check_size(length, authenticated)?;
        if length > limits::INLINE_BYTES {
            return Err(Fault::LongLine);
        }
        self.checked = length;
        if newline.is_none() {
            return Ok(None);
        }
        let (text, words) = inline::split(&self.buffer[start..][..length])?;
        self.buffer[start..][..text.len()].copy_from_slice(&text);
        requests.push(
            words
                .into_iter()
                .map(|word| start + word.start..start + word.end),
        );
        Ok(Some(length + 1))
    }
}

fn check_size(request_bytes: usize, authenticated: bool) -> Result<(), Fault> {
    if !authenticated && request_bytes > limits::UNAUTHENTICATED_BYTES {
        Err(Fault::Unauthenticated)
    } else if request_bytes > limits::REQUEST_BYTES {
        Err(Fault::LongRequest)
    } else {
        Ok(())
    }
}

/// The number in a header such as `$12\r\n`, and the header's width.
fn header(bytes: &[u8], fault: Fault) -> Result<Option<(i64, usize)>, Fault> {
    let window = &bytes[..bytes.len().min(HEADER_BYTES)];
    let Some(newline) = window.iter().position(|byte| *byte == b'\n') else {
        return if window.len() < HEADER_BYTES {
            Ok(None)
        } else {
            Err(fault)
        };
    };
    let digits = window[1..newline].strip_suffix(b"\r");
    let number = digits.and_then(parse_integer).ok_or(fault)?;
    Ok(Some((number, newline + 1)))
}
