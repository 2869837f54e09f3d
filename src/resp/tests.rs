//! The request reader, over arbitrary bytes and split points.

use bytes::BytesMut;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use redis_protocol::resp2::types::{OwnedFrame, Resp2Frame};

use super::{Fault, Protocol, Reader, Reply, Requests, encode};
use crate::limits;

type Request = Vec<Vec<u8>>;

/// Feeds the pieces one after another, as a connection would.
fn read<'a>(
    pieces: impl IntoIterator<Item = &'a [u8]>,
    authenticated: bool,
) -> (Vec<Request>, Option<Fault>) {
    let (mut reader, mut requests, mut read) = (Reader::default(), Requests::default(), Vec::new());
    for piece in pieces {
        reader.buffer.extend_from_slice(piece);
        loop {
            reader.take(&mut requests, authenticated);
            if requests.fault.is_some() {
                return (read, requests.fault);
            }
            if requests.is_empty() {
                break;
            }
            for _ in 0..requests.len() {
                let mut words = Default::default();
                requests.pop_into(&mut words);
                read.push(words.iter().map(|word| word.to_vec()).collect());
            }
        }
    }
    (read, None)
}

fn words(text: &str) -> Vec<String> {
    let (requests, fault) = read([text.as_bytes()], true);
    assert_eq!(fault, None);
    requests
        .concat()
        .iter()
        .map(|word| word.escape_ascii().to_string())
        .collect()
}

fn fault(text: &str) -> Option<Fault> {
    read([text.as_bytes()], true).1
}

fn split<'a>(bytes: &'a [u8], widths: &[usize]) -> Vec<&'a [u8]> {
    let mut rest = bytes;
    let mut pieces: Vec<_> = widths
        .iter()
        .map_while(|width| rest.split_off(..*width))
        .collect();
    pieces.push(rest);
    pieces
}

/// Bytes that often come close to being a request.
fn near_requests() -> impl Strategy<Value = Vec<u8>> {
    let parts = [
        "*",
        "$",
        "\r\n",
        "\n",
        "1",
        "2",
        "0",
        "-1",
        "a",
        " ",
        "\"",
        "'",
        "\\",
        "*1\r\n",
        "$1\r\na\r\n",
    ];
    let part = prop_oneof![
        9 => proptest::sample::select(parts.to_vec()).prop_map(|part| part.as_bytes().to_vec()),
        1 => vec(any::<u8>(), 0..4),
    ];
    vec(part, 0..40).prop_map(|parts| parts.concat())
}

proptest! {
    #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn requests_come_out_whole_however_they_are_split(
        requests in vec(vec(vec(any::<u8>(), 0..12), 1..5), 0..6),
        widths in vec(0..20_usize, 0..20),
    ) {
        let mut bytes = BytesMut::new();
        for request in &requests {
            encode(&Reply::bulks(request), Protocol::Resp2, &mut bytes);
        }
        prop_assert_eq!(read(split(&bytes, &widths), true), (requests, None));
    }

    #[test]
    fn it_agrees_with_redis_protocol(request in vec(vec(any::<u8>(), 0..130), 1..13)) {
        let frame = OwnedFrame::Array(request.iter().cloned().map(OwnedFrame::BulkString).collect());
        let mut bytes = vec![0; frame.encode_len(false)];
        redis_protocol::resp2::encode::encode(&mut bytes, &frame, false).unwrap();
        let decoded = redis_protocol::resp2::decode::decode(&bytes).unwrap();
        prop_assert_eq!(decoded, Some((frame, bytes.len())));
        prop_assert_eq!(read([&bytes[..]], true), (vec![request], None));
    }

    #[test]
    fn any_bytes_read_the_same_however_they_are_split(
        bytes in prop_oneof![near_requests(), vec(any::<u8>(), 0..200)],
        widths in vec(0..8_usize, 0..40),
    ) {
        let whole = read([&bytes[..]], true);
        prop_assert_eq!(&read(split(&bytes, &widths), true), &whole);
        prop_assert_eq!(&read(bytes.chunks(1), true), &whole);
    }
}

#[test]
fn inline_lines_read_as_people_type_them() {
    assert_eq!(
        words("set  a\tb\r\n\r\n\nGET a\n"),
        ["set", "a", "b", "GET", "a"]
    );
    assert_eq!(
        words("\"a b\\x00\\n\\\"\" 'c\\'\\n' \"\"\n"),
        ["a b\\x00\\n\\\"", "c\\'\\\\n", ""]
    );
    assert_eq!(fault("set \"a\n"), Some(Fault::UnbalancedQuotes));
    assert_eq!(fault("set \"a\"b\n"), Some(Fault::UnbalancedQuotes));
}

#[test]
fn empty_arrays_are_skipped() {
    assert_eq!(words("*0\r\n*-1\r\n*-5\r\n*1\r\n$1\r\na\r\n"), ["a"]);
}

#[test]
fn bad_frames_are_refused_on_their_header() {
    for (text, expected) in [
        ("*1\r\n*", Fault::NotBulk(b'*')),
        ("*1\r\n:1\r\n", Fault::NotBulk(b':')),
        ("*x\r\n", Fault::BadCount),
        ("*1\n", Fault::BadCount),
        ("*99999999999999999999999", Fault::BadCount),
        ("*1048577\r\n", Fault::ManyArguments),
        ("*1\r\n$-1\r\n", Fault::BadLength),
        ("*1\r\n$8388609\r\n", Fault::LongArgument),
        ("*1\r\n$1\r\nabc", Fault::NoLineEnd),
        ("GET / HTTP/1.1\r\n", Fault::Http),
        ("host: localhost\r\n", Fault::Http),
        ("\x16\x03\x01", Fault::Tls),
        ("PROXY TCP4 10.0.0.7 10.0.0.1 5 6379\r\n", Fault::Proxy),
        ("\r\n\r\n\0\r\nQUIT\n", Fault::Proxy),
    ] {
        assert_eq!(fault(text), Some(expected), "{text:?}");
    }
    assert_eq!(fault("*1\r\n$8388608\r\n"), None);
    assert_eq!(fault(&"*1\r\n".repeat(200_000)), Some(Fault::NotBulk(b'*')));
    assert_eq!(
        fault(&"a".repeat(limits::INLINE_BYTES + 1)),
        Some(Fault::LongLine)
    );
}

#[test]
fn a_request_is_refused_at_the_header_that_takes_it_over_the_limit() {
    let argument = format!("$8388608\r\n{}\r\n", "a".repeat(limits::ARGUMENT_BYTES));
    let text = format!("*9\r\n{}$8388608\r\n", argument.repeat(3));
    assert_eq!(fault(&text), Some(Fault::LongRequest));
}

#[test]
fn requests_are_small_until_auth() {
    for text in ["*1\r\n$20000\r\n", "*20000\r\n", &"a".repeat(20_000)] {
        assert_eq!(
            read([text.as_bytes()], false).1,
            Some(Fault::Unauthenticated)
        );
        assert_eq!(fault(text), None);
    }
}

/// Starting again on each byte would take some 10^11 steps here, and the test would never end.
#[test]
fn a_request_that_arrives_a_byte_at_a_time_is_read_once() {
    let text = format!("*100000\r\n{}", "$1\r\na\r\n".repeat(100_000));
    let (requests, fault) = read(text.as_bytes().chunks(1), true);
    assert_eq!((requests[0].len(), fault), (100_000, None));
}
