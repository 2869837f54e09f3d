//! Passwords and other secrets kept in files.

use std::fs::File;
use std::io::{Read, read_to_string};
use std::path::Path;

use anyhow::{Context, Result, ensure};

const LONGEST: usize = 4096;

/// The one line in the file, without the spaces, line ends and byte order mark around it.
pub(crate) fn read(path: &Path) -> Result<String> {
    let name = path.display();
    let text = File::open(path).and_then(|file| read_to_string(file.take(LONGEST as u64 + 1)));
    let text = text.with_context(|| format!("cannot read {name} as UTF-8 text"))?;
    ensure!(
        text.len() <= LONGEST,
        "{name} is longer than {LONGEST} bytes"
    );
    let secret = text.trim_start_matches('\u{feff}').trim();
    ensure!(!secret.is_empty(), "{name} is empty");
    ensure!(
        !secret.contains(char::is_control),
        "{name} must hold one line of UTF-8 text, but it has several lines or control characters"
    );
    Ok(secret.to_owned())
}
