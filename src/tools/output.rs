//! Writes tables, JSON and warnings. Other clients' text never reaches a terminal as controls.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use comfy_table::{Table, presets};

/// A reader that has seen enough, such as `head`, is no failure.
pub(crate) fn print(text: impl Display) -> io::Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}

/// Unlike `eprintln!`, this survives a closed standard error.
pub(crate) fn warn(message: impl Display) {
    let message = replace_controls(&message.to_string(), escape_control);
    let _ = io::stderr().write_all(format!("leasehold: {message}\n").as_bytes());
}

/// One line on a terminal's standard error, which is rewritten, and erased when this is dropped.
pub(super) struct Progress {
    shown: Option<Instant>,
}

impl Progress {
    const INTERVAL: Duration = Duration::from_millis(100);
    const ERASE_LINE: &str = "\r\x1b[K";

    pub(super) fn new() -> Self {
        Self { shown: None }
    }

    pub(super) fn show(&mut self, line: impl Display) {
        if self.shown.is_none_or(|at| at.elapsed() >= Self::INTERVAL) && io::stderr().is_terminal()
        {
            self.shown = Some(Instant::now());
            let _ = write!(io::stderr(), "{}{line}", Self::ERASE_LINE);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.shown.is_some() {
            let _ = write!(io::stderr(), "{}", Self::ERASE_LINE);
        }
    }
}

pub(crate) fn print_json(value: &serde_json::Value) -> io::Result<()> {
    print(json_line(value))
}

pub(super) fn json_line(value: &serde_json::Value) -> String {
    // serde_json escapes only the controls below U+0020.
    let escape = |control| format!("\\u{:04x}", u32::from(control));
    replace_controls(&value.to_string(), escape)
}

pub(crate) fn table<'a>(
    header: impl IntoIterator<Item = &'a str>,
    rows: impl IntoIterator<Item = Vec<String>>,
) -> String {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_header(Vec::from_iter(header))
        .add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// Text for JSON: the UTF-8 in `bytes` as it is, and every other byte as `\xNN`.
pub(super) fn decode(bytes: &[u8]) -> String {
    let chunks = bytes.utf8_chunks();
    chunks
        .map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii()))
        .collect()
}

fn escape_control(control: char) -> String {
    control.escape_default().to_string()
}

fn replace_controls(text: &str, replacement: impl Fn(char) -> String) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        let breaks_or_reorders_a_line = matches!(
            character,
            '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
        );
        if character.is_control() || breaks_or_reorders_a_line {
            safe.push_str(&replacement(character));
        } else {
            safe.push(character);
        }
    }
    safe
}
