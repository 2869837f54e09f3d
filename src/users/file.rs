//! The users file, in the format of Redis's ACL file. No error quotes what may be a password.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::patterns::{Access, Patterns};
use super::{Categories, User};
use crate::commands::catalog;
use crate::escape::escape;
use crate::limits;
use crate::password::Password;

/// A rule about one of these is sound, and has nothing to act on. So a file from Redis carries
/// over, and a misspelt `-flushall` is still refused.
const REDIS_COMMANDS: &str = include_str!("redis_commands.txt");

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub(crate) struct Mistake {
    pub line: usize,
    pub problem: String,
}

pub(crate) fn parse(bytes: &[u8]) -> Result<Vec<Arc<User>>, Mistake> {
    let text = str::from_utf8(bytes).map_err(|error| Mistake {
        line: 1 + memchr::memchr_iter(b'\n', &bytes[..error.valid_up_to()]).count(),
        problem: "this is not UTF-8 text. Save the file as UTF-8".into(),
    })?;
    let (mut users, mut lines_of, mut rules) = (Vec::new(), BTreeMap::new(), 0);
    for (text, line) in text.replace("\r\n", "\n").split(['\r', '\n']).zip(1..) {
        let mistake = |problem| Mistake { line, problem };
        let words = words_of(text);
        rules += words.len();
        if rules > limits::USERS_FILE_WORDS {
            let most = limits::USERS_FILE_WORDS;
            return Err(mistake(format!("the file may have at most {most} words")));
        }
        if words.is_empty() {
            continue;
        }
        let user = parse_user(&words).map_err(mistake)?;
        if let Some(earlier) = lines_of.insert(user.name.clone(), line) {
            let name = &user.name;
            return Err(mistake(format!("{name} is on line {earlier} already")));
        }
        users.push(Arc::new(user));
    }
    Ok(users)
}

/// Within a line a `#` starts a comment only if it stands alone, since it also starts a digest.
fn words_of(line: &str) -> Vec<&str> {
    let line = line.trim_start_matches('\u{feff}').trim();
    let words = line.split_ascii_whitespace();
    let words = words.take_while(|word| !line.starts_with('#') && *word != "#");
    words.collect()
}

fn parse_user(words: &[&str]) -> Result<User, String> {
    // Such a space would make one pattern of what reads as a pattern and a rule.
    let is_hidden =
        |it: char| it.is_control() || it.is_whitespace() || "\u{200b}\u{2060}\u{feff}".contains(it);
    if let Some(index) = words.iter().position(|word| word.contains(is_hidden)) {
        return Err(format!(
            "word {} has a character that does not show, such as a no-break space",
            index + 1
        ));
    }
    let (name, rules) = match words {
        [keyword, name, rules @ ..] if keyword.eq_ignore_ascii_case("user") => (name, rules),
        _ => return Err("expected `user`, a name and its rules, all on one line".into()),
    };
    if name.len() > limits::USER_NAME_BYTES || name.starts_with(['>', '#']) {
        return Err(format!(
            "expected a user's name of at most {} bytes after `user`",
            limits::USER_NAME_BYTES
        ));
    }
    if rules.len() > limits::USER_RULES {
        let most = limits::USER_RULES;
        return Err(format!("a user may have at most {most} rules"));
    }
    let mut user = User::new(name);
    for (rule, number) in rules.iter().zip(3..) {
        user.apply(rule)
            .map_err(|problem| format!("word {number} {problem}"))?;
    }
    Ok(user)
}

impl User {
    /// The error goes on from "word 3".
    pub(super) fn apply(&mut self, rule: &str) -> Result<(), String> {
        match &*rule.to_ascii_lowercase() {
            "on" => self.is_on = true,
            "off" => self.is_on = false,
            "nopass" => (self.needs_no_password, self.passwords) = (true, Vec::new()),
            "resetpass" => (self.needs_no_password, self.passwords) = (false, Vec::new()),
            "allkeys" => self.apply("~*")?,
            "resetkeys" => self.keys = Patterns::default(),
            "allchannels" => self.apply("&*")?,
            "resetchannels" => self.channels = Patterns::default(),
            "allcommands" => self.apply("+@all")?,
            "nocommands" => self.apply("-@all")?,
            "reset" => *self = Self::new(&self.name),
            "sanitize-payload" => self.skips_sanitizing = false,
            "skip-sanitize-payload" => self.skips_sanitizing = true,
            // There are never any to clear.
            "clearselectors" => {}
            _ => self.apply_signed(rule)?,
        }
        self.is_unrestricted = self.keys.allow_everywhere(Access::all())
            && self.channels.allow_everywhere(Access::all())
            && !self.commands.contains(&false);
        Ok(())
    }

    fn apply_signed(&mut self, rule: &str) -> Result<(), String> {
        match rule.split_at_checked(1).unwrap_or_default() {
            (">" | "<", "") => Err("has no password after its sign".into()),
            (">", text) => self.add_password(Password::new(text)),
            ("#", digest) => self.add_password(from_digest(digest)?),
            ("<", text) => self.remove_password(&Password::new(text)),
            ("!", digest) => self.remove_password(&from_digest(digest)?),
            ("~", pattern) => add_pattern(&mut self.keys, pattern, Access::all()),
            ("&", pattern) => add_pattern(&mut self.channels, pattern, Access::all()),
            ("%", rest) => {
                let (letters, pattern) = rest.split_once('~').unwrap_or_default();
                let access = match &*letters.to_ascii_uppercase() {
                    "R" => Access::READ,
                    "W" => Access::WRITE,
                    "RW" | "WR" => Access::all(),
                    _ => return Err("must start with %R~, %W~ or %RW~".into()),
                };
                add_pattern(&mut self.keys, pattern, access)
            }
            (sign @ ("+" | "-"), name) => self.allow(sign, &name.to_ascii_lowercase()),
            ("(", _) => Err("starts a selector, and those are not supported".into()),
            _ => Err("is not a rule. A password starts with >, and has no spaces".into()),
        }
    }

    fn add_password(&mut self, password: Password) -> Result<(), String> {
        self.needs_no_password = false;
        if !self.passwords.contains(&password) {
            self.passwords.push(password);
        }
        Ok(())
    }

    fn remove_password(&mut self, password: &Password) -> Result<(), String> {
        let index = self.passwords.iter().position(|other| other == password);
        let index = index.ok_or("removes a password that the user does not have")?;
        self.passwords.remove(index);
        Ok(())
    }

    /// `name` is a command, a subcommand or a category.
    fn allow(&mut self, sign: &str, name: &str) -> Result<(), String> {
        let category = name.strip_prefix('@').and_then(Categories::named);
        let is_under = |command: &str| {
            let rest = command.strip_prefix(name);
            name == "@all" || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('|'))
        };
        let mut is_known = category.is_some();
        for ((command, categories), allowed) in catalog().zip(&mut self.commands) {
            if is_under(command) || category.is_some_and(|it| categories.contains(it)) {
                (*allowed, is_known) = (sign == "+", true);
            }
        }
        if !is_known && !REDIS_COMMANDS.split_ascii_whitespace().any(is_under) {
            let shown = escape(&name.as_bytes()[..name.len().min(64)]);
            return Err(format!(
                "names no command, subcommand or category: {sign}{shown}"
            ));
        }
        self.command_rules.retain(|rule| !is_under(&rule[1..]));
        self.command_rules.push(format!("{sign}{name}"));
        Ok(())
    }
}

fn from_digest(text: &str) -> Result<Password, &'static str> {
    Password::from_hex(text).ok_or(
        "must have the 64 hex digits of a SHA-256 digest. A comment needs a space after its #",
    )
}

fn add_pattern(patterns: &mut Patterns, text: &str, access: Access) -> Result<(), String> {
    // Whoever wrote it takes it for a limit.
    if text != "*" && patterns.allow_everywhere(Access::all()) {
        return Err("limits nothing, because it follows a rule that allows everything".into());
    }
    patterns
        .add(text, access)
        .map_err(|error| format!("is too long: {error}"))
}
