//! Inline commands: one line of words, as typed into telnet or nc.

use std::ops::Range;

use super::Fault;

/// The words of a line with quotes and escapes undone: their bytes end to end, and where each is.
pub(super) fn split(bytes: &[u8]) -> Result<(Vec<u8>, Vec<Range<usize>>), Fault> {
    let (mut text, mut words, mut read) = (Vec::new(), Vec::new(), 0);
    while read < bytes.len() {
        if bytes[read].is_ascii_whitespace() {
            read += 1;
            continue;
        }
        let (start, mut quote) = (text.len(), None);
        loop {
            let (byte, width) = match (quote, &bytes[read..]) {
                (None, []) => break,
                (None, [space, ..]) if space.is_ascii_whitespace() => break,
                (None, [open @ (b'"' | b'\''), ..]) => {
                    (quote, read) = (Some(*open), read + 1);
                    continue;
                }
                (Some(open), [close, rest @ ..]) if open == *close => {
                    if rest.first().is_some_and(|next| !next.is_ascii_whitespace()) {
                        return Err(Fault::UnbalancedQuotes);
                    }
                    read += 1;
                    break;
                }
                (Some(_), []) => return Err(Fault::UnbalancedQuotes),
                (Some(b'"'), [b'\\', escaped @ ..]) if !escaped.is_empty() => unescape(escaped),
                (Some(b'\''), [b'\\', b'\'', ..]) => (b'\'', 2),
                (_, [byte, ..]) => (*byte, 1),
            };
            text.push(byte);
            read += width;
        }
        words.push(start..text.len());
    }
    let spelt = Vec::from_iter(words.iter().map(|word| &text[word.clone()]));
    if is_http(&spelt) {
        return Err(Fault::Http);
    }
    if is_proxy_header(&spelt) {
        return Err(Fault::Proxy);
    }
    Ok((text, words))
}

/// The byte that follows a backslash, and the width of the escape.
fn unescape(text: &[u8]) -> (u8, usize) {
    let mut decoded = [0];
    match text {
        [b'x', high, low, ..] if hex::decode_to_slice([*high, *low], &mut decoded).is_ok() => {
            (decoded[0], 4)
        }
        [b'n', ..] => (b'\n', 2),
        [b'r', ..] => (b'\r', 2),
        [b't', ..] => (b'\t', 2),
        [b'b', ..] => (8, 2),
        [b'a', ..] => (7, 2),
        _ => (text[0], 2),
    }
}

/// A web page can make a browser post commands here, in the body of an HTTP request.
fn is_http(words: &[&[u8]]) -> bool {
    match words {
        [_, [b'/' | b'*', ..], [b'H', b'T', b'T', b'P', b'/', ..]] => true,
        [first, ..] => first.eq_ignore_ascii_case(b"POST") || first.eq_ignore_ascii_case(b"Host:"),
        [] => false,
    }
}

/// An error for it would put each later reply one request late. The first line of version 2 that
/// is not empty is a zero byte.
fn is_proxy_header(words: &[&[u8]]) -> bool {
    matches!(
        words,
        [b"PROXY", b"TCP4" | b"TCP6" | b"UNKNOWN", ..] | [b"\0"]
    )
}
