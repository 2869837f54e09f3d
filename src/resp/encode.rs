//! Replies to bytes.

use bytes::{BufMut, BytesMut};
use redis_protocol::resp2::encode::extend_encode_borrowed;
use redis_protocol::resp2::types::BorrowedFrame;

use super::{Reply, format_double};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Protocol {
    #[default]
    Resp2 = 2,
    Resp3 = 3,
}

/// Appends `reply` to `out`.
///
/// redis-protocol writes the frames that both versions share. It has no null array, keeps no order
/// in a map and prints doubles its own way, so those are written here.
pub(crate) fn encode(reply: &Reply, protocol: Protocol, out: &mut BytesMut) {
    let resp3 = protocol == Protocol::Resp3;
    let aggregate = |resp3_kind: u8, items: &[Reply], out: &mut BytesMut| {
        header(if resp3 { resp3_kind } else { b'*' }, items.len(), out);
        items.iter().for_each(|item| encode(item, protocol, out));
    };
    match reply {
        // The answers to nearly every lock and unlock.
        Reply::Status(text) if text == "OK" => out.put_slice(b"+OK\r\n"),
        Reply::Integer(digit @ 0..=9) => out.put_slice(&[b':', b'0' + *digit as u8, b'\r', b'\n']),
        Reply::Status(text) => line(b'+', text, out),
        Reply::Error(text) => line(b'-', text, out),
        Reply::Integer(number) => frame(&BorrowedFrame::Integer(*number), out),
        Reply::Bulk(bytes) => encode_bulk(bytes, out),
        Reply::Null | Reply::NullArray if resp3 => out.put_slice(b"_\r\n"),
        Reply::Null => frame(&BorrowedFrame::Null, out),
        Reply::NullArray => out.put_slice(b"*-1\r\n"),
        Reply::Double(number) if resp3 => line(b',', &format_double(*number), out),
        Reply::Double(number) => encode(&Reply::bulk(format_double(*number)), protocol, out),
        Reply::Boolean(flag) if resp3 => line(b'#', if *flag { "t" } else { "f" }, out),
        Reply::Boolean(flag) => frame(&BorrowedFrame::Integer((*flag).into()), out),
        Reply::BigNumber(digits) if resp3 => line(b'(', digits, out),
        Reply::Text(text) if resp3 => verbatim(b"txt", text.as_bytes(), out),
        Reply::Text(text) | Reply::BigNumber(text) => encode_bulk(text.as_bytes(), out),
        Reply::Verbatim(format, bytes) if resp3 => verbatim(format, bytes, out),
        Reply::Verbatim(_, bytes) => encode_bulk(bytes, out),
        Reply::Array(items) => aggregate(b'*', items, out),
        Reply::Set(items) => aggregate(b'~', items, out),
        Reply::Push(items) => aggregate(b'>', items, out),
        Reply::Several(items) => items.iter().for_each(|item| encode(item, protocol, out)),
        Reply::Map(pairs) | Reply::Pairs(pairs) => {
            let nested = resp3 && matches!(reply, Reply::Pairs(_));
            match (resp3, nested) {
                (false, _) => header(b'*', pairs.len() * 2, out),
                (true, false) => header(b'%', pairs.len(), out),
                (true, true) => header(b'*', pairs.len(), out),
            }
            for (first, second) in pairs {
                if nested {
                    header(b'*', 2, out);
                }
                encode(first, protocol, out);
                encode(second, protocol, out);
            }
        }
    }
}

pub(crate) fn encode_bulk(bytes: &[u8], out: &mut BytesMut) {
    frame(&BorrowedFrame::BulkString(bytes), out);
}

fn frame(frame: &BorrowedFrame, out: &mut BytesMut) {
    let end = extend_encode_borrowed(out, frame, false).expect("the buffer grows to fit");
    // The crate counts digits in floating point, and reserves one too many for 999999999999999.
    out.truncate(end);
}

fn verbatim(format: &[u8; 3], bytes: &[u8], out: &mut BytesMut) {
    header(b'=', bytes.len() + 4, out);
    for part in [format, &b":"[..], bytes, b"\r\n"] {
        out.put_slice(part);
    }
}

fn header(kind: u8, length: usize, out: &mut BytesMut) {
    line(kind, itoa::Buffer::new().format(length), out);
}

/// A line break inside `text` would let a client's words pass for a reply of their own.
fn line(kind: u8, text: &str, out: &mut BytesMut) {
    out.put_u8(kind);
    if text.bytes().any(|byte| byte.is_ascii_control()) {
        out.put_slice(text.replace(char::is_control, " ").as_bytes());
    } else {
        out.put_slice(text.as_bytes());
    }
    out.put_slice(b"\r\n");
}

#[cfg(test)]
mod tests {
    use super::*;

    fn both(reply: Reply) -> [String; 2] {
        [Protocol::Resp2, Protocol::Resp3].map(|protocol| {
            let mut out = BytesMut::from("|");
            encode(&reply, protocol, &mut out);
            String::from_utf8_lossy(&out[1..]).replace("\r\n", " ")
        })
    }

    #[test]
    fn each_version_gets_its_own_frames() {
        let pair = vec![(Reply::bulk("a"), Reply::Double(1.5))];
        let flat = "*2 $1 a $3 1.5 ";
        assert_eq!(both(Reply::Map(pair.clone())), [flat, "%1 $1 a ,1.5 "]);
        assert_eq!(both(Reply::Pairs(pair)), [flat, "*1 *2 $1 a ,1.5 "]);
        assert_eq!(both(Reply::NullArray), ["*-1 ", "_ "]);
        assert_eq!(both(Reply::Text("hi".into())), ["$2 hi ", "=6 txt:hi "]);
    }

    #[test]
    fn integers_near_a_power_of_ten_are_exact() {
        for number in [999_999_999_999_999, 10_i64.pow(15), i64::MAX, i64::MIN] {
            assert_eq!(both(Reply::Integer(number))[0], format!(":{number} "));
        }
    }

    #[test]
    fn an_error_stays_on_one_line() {
        let mut out = BytesMut::new();
        encode(&Reply::error("ERR a\r\n+OK"), Protocol::Resp2, &mut out);
        assert_eq!(out, "-ERR a  +OK\r\n");
    }
}
