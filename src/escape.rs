//! Names and other clients' bytes as one printable line, for terminals and the status page.

/// Escapes what is not UTF-8, does not show or reorders text, so that no name passes for another.
/// A backslash is doubled only where it could be taken for an escape.
pub(crate) fn escape(bytes: &[u8]) -> String {
    let chunks = bytes.utf8_chunks().map(|chunk| {
        let (valid, invalid) = (chunk.valid().escape_debug(), chunk.invalid().escape_ascii());
        format!("{valid}{invalid}")
    });
    let escaped = String::from_iter(chunks);
    let (mut shown, mut rest) = (String::new(), escaped.as_str());
    while let Some((plain, after)) = rest.split_once('\\') {
        let (mark, after) = after.split_at(1);
        let starts_no_escape = |next: char| next.is_alphanumeric() && !"0nrtux".contains(next);
        let is_needless = match mark {
            "\\" => after.starts_with(starts_no_escape),
            _ => mark == "\"" || mark == "'",
        };
        shown.extend([plain, if is_needless { "" } else { "\\" }, mark]);
        rest = after;
    }
    shown + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_of_a_class_shows_as_it_is_and_no_two_texts_show_alike() {
        assert_eq!(escape(br"App\Jobs\SendMail"), r"App\Jobs\SendMail");
        let bytes = b"\\nJ\n\"x\xff";
        let digits = |n: usize, length| (0..length).map(move |at| bytes[n / 7usize.pow(at) % 7]);
        let mut seen = std::collections::HashSet::new();
        for length in 0..5 {
            for text in (0..7usize.pow(length)).map(|n| Vec::from_iter(digits(n, length))) {
                assert!(seen.insert(escape(&text)), "{text:?}");
            }
        }
    }

    #[test]
    fn every_control_and_every_mark_that_breaks_or_reorders_a_line_is_escaped() {
        let controls = ('\0'..='\u{9f}').filter(|character| character.is_control());
        let marks = ['\u{61c}', '\u{200e}', '\u{200f}'].into_iter();
        let marks = marks
            .chain('\u{2028}'..='\u{202e}')
            .chain('\u{2066}'..='\u{2069}');
        for character in controls.chain(marks) {
            let shown = escape(format!("a{character}").as_bytes());
            let is_plain = shown.bytes().all(|byte| byte.is_ascii_graphic());
            assert!(is_plain && shown.starts_with(r"a\"), "{shown:?}");
        }
    }
}
