//! Requests from bytes.
//!
//! It looks at each byte once, refuses on the header, and allows only a flat array. redis-protocol's
//! decoder does none of that, and the tests hold this reader to its results.

use std::ops::Range;

use smallvec::SmallVec;

use super::{Reply, inline, parse_integer};
use crate::limits;

/// The longest header: a sign, a 64-bit number and a line end after the kind.
const HEADER_BYTES: usize = 23;
/// Capacity that an idle buffer may keep.
const KEPT_BYTES: usize = 32 * 1024;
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
    #[error("a PROXY header from an address that is not in --proxy-from")]
    Proxy,
}

impl Fault {
    pub(crate) fn into_reply(self) -> Reply {
        Reply::error(format!("ERR Protocol error: {self}"))
    }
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
    /// Their length on the wire, until somebody has counted it.
    pub uncounted_bytes: usize,
    /// Comes in place of requests.
    pub fault: Option<Fault>,
}

impl Requests {
    pub(crate) fn is_empty(&self) -> bool {
        self.taken == self.spans.len() && self.fault.is_none()
    }

    /// There must be a request. Returning its words would copy them twice.
    #[inline]
    pub(crate) fn pop_into<'a>(&'a mut self, words: &mut Words<'a>) {
        self.taken += 1;
        for word in &self.words[wide(&self.spans[self.taken - 1])] {
            words.push(&self.bytes[wide(word)]);
        }
    }

    pub(crate) fn last_popped(&self) -> Words<'_> {
        self.words_of(&self.spans[self.taken - 1])
    }

    pub(crate) fn peek(&self) -> Option<Words<'_>> {
        self.spans.get(self.taken).map(|span| self.words_of(span))
    }

    fn words_of(&self, span: &Range<u32>) -> Words<'_> {
        let words = &self.words[wide(span)];
        words.iter().map(|word| &self.bytes[wide(word)]).collect()
    }

    /// What they take in memory, those that have been popped too.
    pub(crate) fn weight(&self) -> usize {
        self.bytes.len() + size_of_val(&self.words[..]) + size_of_val(&self.spans[..])
    }

    /// Of those that have been popped too.
    pub(crate) fn word_count(&self) -> usize {
        self.words.len()
    }

    pub(crate) fn len(&self) -> usize {
        self.spans.len() - self.taken
    }

    pub(crate) fn skip(&mut self, count: usize) {
        self.taken += count.min(self.len());
    }

    /// Those that are left, as a client would send them.
    pub(crate) fn encode(&self) -> Vec<u8> {
        fn header(kind: u8, length: usize, out: &mut Vec<u8>) {
            out.push(kind);
            out.extend_from_slice(itoa::Buffer::new().format(length).as_bytes());
            out.extend_from_slice(b"\r\n");
        }
        let mut out = Vec::with_capacity(self.bytes.len());
        for span in &self.spans[self.taken..] {
            header(b'*', span.len(), &mut out);
            for word in &self.words[wide(span)] {
                header(b'$', word.len(), &mut out);
                out.extend_from_slice(&self.bytes[wide(word)]);
                out.extend_from_slice(b"\r\n");
            }
        }
        out
    }

    /// Reads what [`Self::encode`] wrote.
    pub(crate) fn decode(buffer: Vec<u8>) -> Self {
        let (mut reader, mut requests) = (
            Reader {
                buffer,
                ..Reader::default()
            },
            Self::default(),
        );
        reader.take(&mut requests, true);
        requests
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
    /// The words found so far.
    words: Vec<Range<u32>>,
    /// How far `buffer` has been read.
    position: usize,
    /// The arguments still to come in the request being read, once its header is read.
    missing: Option<usize>,
}

impl Reader {
    /// What it takes in memory.
    pub(crate) fn weight(&self) -> usize {
        self.buffer.len() + size_of_val(&self.words[..])
    }

    /// Moves every complete request into `requests`.
    ///
    /// A fault is reported only once the requests before it have been taken and answered, so an
    /// AUTH among them lifts the limit for what follows.
    pub(crate) fn take(&mut self, requests: &mut Requests, authenticated: bool) {
        requests.clear();
        // Where the request being read starts, in the buffer and among the words.
        let (mut start, mut first_word) = (0, 0);
        while let Some(kind) = self.buffer.get(start) {
            let is_complete = match *kind {
                b'*' => self.read_array(start, authenticated),
                TLS_HANDSHAKE => Err(Fault::Tls),
                _ => self.read_line(start, authenticated),
            };
            match is_complete {
                Ok(true) => {}
                Err(fault) if requests.is_empty() => return requests.fault = Some(fault),
                Ok(false) | Err(_) => break,
            }
            let words = first_word..self.words.len() as u32;
            (start, first_word) = (self.position, words.end);
            if !words.is_empty() {
                requests.spans.push(words);
            }
        }
        if start > 0 {
            requests.uncounted_bytes = start;
            std::mem::swap(&mut self.buffer, &mut requests.bytes);
            std::mem::swap(&mut self.words, &mut requests.words);
            self.buffer.extend_from_slice(&requests.bytes[start..]);
            let moved = |word: Range<u32>| word.start - start as u32..word.end - start as u32;
            self.words
                .extend(requests.words.drain(first_word as usize..).map(moved));
            self.position -= start;
        }
    }

    /// Reads on in the array that begins at `start`. Returns whether it is complete.
    fn read_array(&mut self, start: usize, authenticated: bool) -> Result<bool, Fault> {
        let missing = match &mut self.missing {
            Some(missing) => missing,
            None => {
                let Some((count, width)) = header(&self.buffer[start..], Fault::BadCount)? else {
                    return Ok(false);
                };
                // Redis skips an array with a count below one.
                let count = usize::try_from(count).unwrap_or(0);
                if count > limits::REQUEST_ARGUMENTS {
                    return Err(Fault::ManyArguments);
                }
                check_size(count * b"$0\r\n\r\n".len(), authenticated)?;
                self.position += width;
                self.missing.insert(count)
            }
        };
        let buffer = &self.buffer[..];
        while *missing > 0 {
            let rest = &buffer[self.position..];
            if let Some(other) = rest.first().filter(|kind| **kind != b'$') {
                return Err(Fault::NotBulk(*other));
            }
            let Some((length, width)) = header(rest, Fault::BadLength)? else {
                return Ok(false);
            };
            let length = usize::try_from(length).map_err(|_| Fault::BadLength)?;
            if length > limits::ARGUMENT_BYTES {
                return Err(Fault::LongArgument);
            }
            let word = self.position + width..self.position + width + length;
            check_size(word.end + 2 - start, authenticated)?;
            match buffer.get(word.end..word.end + 2) {
                None => return Ok(false),
                Some(b"\r\n") => self.words.push(word.start as u32..word.end as u32),
                Some(_) => return Err(Fault::NoLineEnd),
            }
            (self.position, *missing) = (word.end + 2, *missing - 1);
        }
        self.missing = None;
        Ok(true)
    }

    /// As [`Self::read_array`], for an inline command.
    fn read_line(&mut self, start: usize, authenticated: bool) -> Result<bool, Fault> {
        let newline = memchr::memchr(b'\n', &self.buffer[self.position..]);
        let end = newline.map_or(self.buffer.len(), |offset| self.position + offset);
        check_size(end - start, authenticated)?;
        if end - start > limits::INLINE_BYTES {
            return Err(Fault::LongLine);
        }
        self.position = end;
        if newline.is_some() {
            let (text, words) = inline::split(&self.buffer[start..end])?;
            self.buffer[start..][..text.len()].copy_from_slice(&text);
            let placed =
                |word: Range<usize>| (start + word.start) as u32..(start + word.end) as u32;
            self.words.extend(words.into_iter().map(placed));
            self.position += 1;
        }
        Ok(newline.is_some())
    }
}

fn wide(range: &Range<u32>) -> Range<usize> {
    range.start as usize..range.end as usize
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
#[inline]
fn header(bytes: &[u8], fault: Fault) -> Result<Option<(i64, usize)>, Fault> {
    // Nearly every header has one or two digits.
    match *bytes {
        [_, ones @ b'0'..=b'9', b'\r', b'\n', ..] => Ok(Some(((ones - b'0').into(), 4))),
        [_, tens @ b'1'..=b'9', ones @ b'0'..=b'9', b'\r', b'\n', ..] => {
            Ok(Some((((tens - b'0') * 10 + (ones - b'0')).into(), 5)))
        }
        _ => any_header(bytes, fault),
    }
}

#[cold]
fn any_header(bytes: &[u8], fault: Fault) -> Result<Option<(i64, usize)>, Fault> {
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
