//! Passwords and other secrets kept in files.

use std::fmt;
use std::fs::File;
use std::io::{Read, read_to_string};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::reload::{Live, Reloader};

const LONGEST: usize = 4096;
/// The old one and the new one.
pub(crate) const MOST_SECRETS: usize = 2;
/// Of a group's secret. The first release's handshake lets a recording test guesses at leisure.
const SHORTEST_SHARED: usize = 16;

/// The secrets that a member of a group accepts.
pub(crate) struct Secrets(pub Vec<String>);

impl Secrets {
    pub(crate) fn watch(path: &Path, reloader: &Reloader) -> Result<Live<Self>> {
        let owned = path.to_owned();
        let load = move |_: Option<&_>| read_shared(&owned).map(Self);
        reloader.watch("cluster-secret-file", &[path], load)
    }
}

impl fmt::Display for Secrets {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self.0.len() {
            1 => "one secret is accepted",
            _ => "two secrets are accepted",
        })
    }
}

fn read_shared(path: &Path) -> Result<Vec<String>> {
    let (name, secrets) = (path.display(), read(path)?);
    ensure!(
        secrets.iter().all(|line| line.len() >= SHORTEST_SHARED),
        "a secret in {name} is shorter than {SHORTEST_SHARED} characters. Try `openssl rand -hex 32`"
    );
    Ok(secrets)
}

/// A password or a secret, or the old and the new one.
pub(crate) fn read(path: &Path) -> Result<Vec<String>> {
    let name = path.display();
    let text = File::open(path).and_then(|file| read_to_string(file.take(LONGEST as u64 + 1)));
    let text = text.with_context(|| format!("cannot read {name} as UTF-8 text"))?;
    ensure!(
        text.len() <= LONGEST,
        "{name} is longer than {LONGEST} bytes"
    );
    let lines = Vec::from_iter(lines(&text).map(str::to_owned));
    ensure!(!lines.is_empty(), "{name} is empty");
    ensure!(
        !lines.iter().any(|line| line.contains(char::is_control)),
        "{name} must hold UTF-8 text, but it has control characters"
    );
    ensure!(
        lines.len() <= MOST_SECRETS,
        "{name} has {} lines. It must hold one, or the old and the new one",
        lines.len()
    );
    // A remark would let in whoever can guess it.
    ensure!(
        lines.len() == 1 || !lines.iter().any(|line| line.starts_with("# ")),
        "{name} has a line that looks like a comment, but every line would be accepted"
    );
    Ok(lines)
}

/// Those that are not blank, without the spaces and byte order marks that editors put around them.
pub(crate) fn lines(text: &str) -> impl Iterator<Item = &str> {
    let lines = text.split(['\r', '\n']);
    let trimmed = lines.map(|line| line.trim_start_matches('\u{feff}').trim());
    trimmed.filter(|line| !line.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: &str = "the old secret of the group";
    const NEW: &str = "the new secret of the group";

    fn shared(text: &str) -> Result<Vec<String>> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        read_shared(file.path())
    }

    #[test]
    fn two_secrets_are_read_however_the_file_was_saved() {
        for text in [
            format!("{OLD}\n{NEW}"),
            format!("\u{feff}{OLD}\r\n{NEW}\r\n"),
            format!("\n \n{OLD} \t\n\n  {NEW}\n\n"),
            format!("{OLD}\r{NEW}\r"),
            format!("\u{feff}{OLD}\r\n\u{feff}{NEW}\r\n"),
        ] {
            assert_eq!(shared(&text).unwrap(), [OLD, NEW], "{text:?}");
        }
    }

    #[test]
    fn a_mistake_is_named_without_showing_a_secret() {
        for (text, cause) in [
            ("\u{feff}\r\n".into(), "is empty"),
            (format!("{OLD}\n{NEW}\n{NEW}"), "has 3 lines"),
            (format!("{OLD}\nshort"), "shorter than 16"),
            (format!("# the secret of the group\n{OLD}"), "a comment"),
            (format!("{OLD}\0"), "control characters"),
            (OLD.repeat(200), "longer than 4096"),
        ] {
            let message = shared(&text).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
            assert!(!message.contains(OLD), "{message}");
        }
    }
}
