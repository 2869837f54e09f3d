//! From Lua 5.1's text to text that means the same to Luau, line for line.
//!
//! They differ in escapes, in zero bytes, in the line ends of long strings, in `arg`, and in what
//! `gsub` takes for a replacement.

use std::io::Write;

/// A name that no script is likely to hide.
const MAKE_ARG: &[u8] = b"local function __lua51_arg(...) return {n = select('#', ...), ...} end ";
const DECLARE_ARG: &[u8] = b" local arg = __lua51_arg(...); ";

/// A zero byte outside every string and comment. Luau would take it for the end of the script.
pub(super) struct StrayZero;

pub(super) fn to_luau(mut source: &[u8]) -> Result<Vec<u8>, StrayZero> {
    // A client may send a C string with its terminator.
    while let [rest @ .., 0] = source {
        source = rest;
    }
    let tokens = Vec::from_iter(std::iter::from_fn(|| next_token(&mut source)));
    let uses_arg = tokens.contains(&Token::Code(b"arg"));
    // Luau obeys comments such as `--!optimize 2` only ahead of the first statement.
    let mut out = if uses_arg { MAKE_ARG } else { b"do end " }.to_vec();
    let (mut in_header, mut previous) = (false, &b""[..]);
    for (index, token) in tokens.iter().enumerate() {
        match *token {
            Token::Blank(text) => {
                out.extend(text.iter().map(|&byte| if byte == 0 { b' ' } else { byte }));
            }
            Token::Quoted(text) => write_quoted(text, &mut out),
            Token::Long(text, contents) => write_long(text, contents, &mut out),
            Token::Code(text) if text.contains(&0) => return Err(StrayZero),
            Token::Code(text) => {
                out.extend(text);
                if uses_arg && in_header && (previous, text) == (b"...", b")") {
                    // A return type is Luau's own syntax, and nothing may come before it.
                    let mut following = tokens[index + 1..].iter();
                    let next = following.find(|token| !matches!(token, Token::Blank(_)));
                    if next != Some(&Token::Code(b":")) {
                        out.extend(DECLARE_ARG);
                    }
                }
                in_header = text == b"function" || (in_header && text != b")");
                previous = text;
            }
        }
    }
    Ok(out)
}

#[derive(PartialEq)]
pub(super) enum Token<'a> {
    /// A space or a comment.
    Blank(&'a [u8]),
    Quoted(&'a [u8]),
    /// All of it, and what is between its brackets.
    Long(&'a [u8], &'a [u8]),
    Code(&'a [u8]),
}

/// What is unfinished runs to the end, for the compiler to refuse.
pub(super) fn next_token<'a>(source: &mut &'a [u8]) -> Option<Token<'a>> {
    let rest = *source;
    let until = |ends: fn(&u8) -> bool| rest.iter().position(ends).unwrap_or(rest.len());
    let is_name = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
    let mut take = |length: usize| source.split_off(..length).expect("it was measured");
    Some(match rest {
        [] => return None,
        [b'-', b'-', comment @ ..] => Token::Blank(take(match long_brackets(comment) {
            Some((length, _)) => 2 + length,
            None => until(|byte| b"\r\n".contains(byte)),
        })),
        _ if let Some((length, contents)) = long_brackets(rest) => match contents {
            Some(contents) => Token::Long(take(length), contents),
            None => Token::Code(take(length)),
        },
        [b'"' | b'\'', ..] => Token::Quoted(take(quoted_length(rest))),
        // Only Luau has these strings, so its own escapes hold in them.
        [b'`', ..] => Token::Code(take(quoted_length(rest))),
        [b'.', b'.', b'.', ..] => Token::Code(take(3)),
        [first, ..] if first.is_ascii_whitespace() => Token::Blank(take(1)),
        _ => {
            let name = rest.iter().take_while(|byte| is_name(**byte));
            Token::Code(take(name.count().max(1)))
        }
    })
}

/// The length of a `[==[ ... ]==]` at the start of `text`, and its contents if it is finished.
fn long_brackets(text: &[u8]) -> Option<(usize, Option<&[u8]>)> {
    let after = text.strip_prefix(b"[")?;
    let level = after.iter().take_while(|byte| **byte == b'=').count();
    let inside = after[level..].strip_prefix(b"[")?;
    let closing = [b"]", &after[..level], b"]"].concat();
    Some(match memchr::memmem::find(inside, &closing) {
        Some(length) => (length + 2 * closing.len(), Some(&inside[..length])),
        None => (text.len(), None),
    })
}

fn quoted_length(text: &[u8]) -> usize {
    let mut length = 1;
    while let Some(&byte) = text.get(length) {
        length += 1 + usize::from(byte == b'\\');
        if byte == text[0] {
            break;
        }
    }
    length.min(text.len())
}

/// Takes one line end off `text`, if it starts with one.
fn take_line_end(text: &mut &[u8]) -> bool {
    let ([b'\r', b'\n', rest @ ..] | [b'\n', b'\r', rest @ ..] | [b'\r' | b'\n', rest @ ..]) =
        *text
    else {
        return false;
    };
    *text = rest;
    true
}

fn write_quoted(mut text: &[u8], out: &mut Vec<u8>) {
    while let Some(&byte) = text.split_off_first() {
        match byte {
            0 => out.extend(br"\000"),
            b'\\' if take_line_end(&mut text) => out.extend(b"\\\n"),
            // To Lua 5.1 these are no escapes, and the backslash is dropped.
            b'\\' if matches!(text, [b'x' | b'u' | b'z' | 0, ..]) => {}
            b'\\' => out.extend([byte].iter().chain(text.split_off_first())),
            _ => out.push(byte),
        }
    }
}

fn write_long(text: &[u8], mut contents: &[u8], out: &mut Vec<u8>) {
    if memchr::memchr2(0, b'\r', contents).is_none() {
        return out.extend(text);
    }
    // A line end at its start is not part of it.
    out.extend(take_line_end(&mut contents).then_some(b'\n'));
    out.push(b'"');
    while !contents.is_empty() {
        if take_line_end(&mut contents) {
            out.extend(b"\\\n");
        } else if let Some(byte) = contents.split_off_first() {
            let _ = write!(out, "\\{byte:03}");
        }
    }
    out.push(b'"');
}

/// A replacement for `gsub`, unless it has no `%`. Lua 5.1 drops one that comes before anything
/// but a digit or another, and reads a zero byte after one at the end.
pub(super) fn replacement(mut text: &[u8]) -> Option<Vec<u8>> {
    memchr::memchr(b'%', text)?;
    let mut strict = Vec::with_capacity(text.len());
    while let Some(&byte) = text.split_off_first() {
        if byte != b'%' {
            strict.push(byte);
            continue;
        }
        let escaped = text.split_off_first().copied().unwrap_or(0);
        strict.extend((escaped.is_ascii_digit() || escaped == b'%').then_some(b'%'));
        strict.push(escaped);
    }
    Some(strict)
}
