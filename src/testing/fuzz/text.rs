//! What clients type: requests, inline commands and patterns.

use crate::glob::Glob;
use crate::limits;
use crate::resp::{Fault, Reader, Requests, format_double, parse_double, parse_integer};

type Words = Vec<Vec<u8>>;

/// The requests that come before any fault, and that fault.
fn read(input: &[u8], piece_bytes: usize, authenticated: bool) -> (Vec<Words>, Option<Fault>) {
    let (mut reader, mut requests, mut all) = (Reader::default(), Requests::default(), Vec::new());
    for piece in input.chunks(piece_bytes) {
        reader.buffer.extend_from_slice(piece);
        loop {
            reader.take(&mut requests, authenticated);
            if requests.fault.is_some() {
                return (all, requests.fault);
            }
            if requests.is_empty() {
                break;
            }
            for _ in 0..requests.len() {
                let mut words = Default::default();
                requests.pop_into(&mut words);
                all.push(words.iter().map(|word| word.to_vec()).collect());
            }
        }
    }
    (all, None)
}

/// However the network cuts a stream up, it holds the same requests.
pub fn requests(input: &[u8]) {
    let authenticated = input.len().is_multiple_of(2);
    let whole = read(input, usize::MAX, authenticated);
    for piece_bytes in [1, 7] {
        assert_eq!(read(input, piece_bytes, authenticated), whole);
    }
    for word in whole.0.iter().flatten() {
        if let Some(number) = parse_integer(word) {
            assert_eq!(number.to_string().as_bytes(), word);
        }
        if let Some(number) = parse_double(word) {
            assert_eq!(parse_double(format_double(number).as_bytes()), Some(number));
        }
    }
}

/// A line's words are the same after they are quoted and read again.
pub fn inline(input: &[u8]) {
    let line = input
        .split(|byte| *byte == b'\n')
        .next()
        .unwrap_or_default();
    let line = &line[..line.len().min(limits::INLINE_BYTES / 8)];
    // The first word keeps it from being taken for an array.
    let (requests, _) = read(&[b"x ", line, b"\n"].concat(), usize::MAX, true);
    for words in requests {
        let quoted = words
            .iter()
            .map(|word| format!("\"{}\" ", word.escape_ascii()));
        let again = quoted.collect::<String>() + "\r\n";
        assert_eq!(
            read(again.as_bytes(), usize::MAX, true),
            (vec![words], None)
        );
    }
}

/// A pattern, a newline and a text. The answer is that of a plain matcher.
pub fn glob(input: &[u8]) {
    let mut parts = input.splitn(2, |byte| *byte == b'\n');
    let [pattern, text] = [(); 2].map(|()| parts.next().unwrap_or_default());
    match Glob::new(pattern) {
        Ok(glob) => assert_eq!(glob.matches(text), plainly_matches(pattern, text)),
        Err(_) => assert!(pattern.len() > limits::PATTERN_BYTES),
    }
}

/// After a mismatch, it lets the last star take one more byte.
fn plainly_matches(mut pattern: &[u8], mut text: &[u8]) -> bool {
    let mut last_star: Option<(&[u8], &[u8])> = None;
    loop {
        if let [b'*', rest @ ..] = pattern {
            (pattern, last_star) = (rest, Some((rest, text)));
            continue;
        }
        let [byte, after @ ..] = text else {
            return pattern.is_empty();
        };
        (pattern, text) = match (accept(pattern, *byte), last_star) {
            (Some(rest), _) => (rest, after),
            (None, Some((rest, from))) => *last_star.insert((rest, &from[1..])),
            (None, None) => return false,
        };
    }
}

/// The rest of the pattern, if its first element accepts the byte.
fn accept(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    let (negated, mut class) = match pattern {
        [] => return None,
        [b'?', rest @ ..] => return Some(rest),
        [b'[', b'^', rest @ ..] => (true, rest),
        [b'[', rest @ ..] => (false, rest),
        [b'\\', only, rest @ ..] | [only, rest @ ..] => return (*only == byte).then_some(rest),
    };
    let mut found = false;
    while !matches!(class, [] | [b']', ..]) {
        let (ends, width) = match *class {
            [b'\\', only, ..] => ([only; 2], 2),
            [from, b'-', to, ..] => ([from.min(to), from.max(to)], 3),
            _ => ([class[0]; 2], 1),
        };
        found |= (ends[0]..=ends[1]).contains(&byte);
        class = &class[width..];
    }
    (found != negated).then(|| class.get(1..).unwrap_or_default())
}

/// The text of a file of secrets.
pub fn secret_file(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let lines = |text: &str| Vec::from_iter(crate::secret::lines(text).map(str::to_owned));
    let saved_on_windows = format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"));
    assert_eq!(lines(&saved_on_windows), lines(&text));
}

/// The reply to INFO, from any server.
pub fn server_info(input: &[u8]) {
    let info = crate::tools::info::Info::new(input);
    assert!(!info.product().contains(char::is_control));
    assert!(info.key_count() == 0 || !info.databases().is_empty());
    assert!(info.calls().all(|(_, calls)| calls > 0));
}

/// A users file means the same after Windows has saved it, and after ACL LIST has printed it.
pub fn users_file(input: &[u8]) {
    let listed = |bytes: &[u8]| {
        let users = crate::users::parse(bytes);
        users.map(|users| Vec::from_iter(users.iter().map(|user| user.to_string())))
    };
    let Ok(lines) = listed(input) else {
        return;
    };
    let text = str::from_utf8(input).expect("it was read as text");
    let saved_on_windows = format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"));
    assert_eq!(listed(saved_on_windows.as_bytes()).as_ref(), Ok(&lines));
    // Printing adds a few words to each line, which may pass a limit.
    match listed(lines.join("\n").as_bytes()) {
        Ok(again) => assert_eq!(again, lines),
        Err(mistake) => assert!(mistake.problem.contains("at most"), "{mistake}"),
    }
}
