//! Names and other clients' bytes as one printable line, for terminals and the status page.

/// Escapes what is not UTF-8, does not show or reorders text, so that no name passes for another.
pub(crate) fn escape(bytes: &[u8]) -> String {
    let chunks = bytes.utf8_chunks().map(|chunk| {
        let (valid, invalid) = (chunk.valid().escape_debug(), chunk.invalid().escape_ascii());
        format!("{valid}{invalid}")
    });
    String::from_iter(chunks)
        .replace("\\\"", "\"")
        .replace("\\'", "'")
}

#[cfg(test)]
mod tests {
    use super::*;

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
