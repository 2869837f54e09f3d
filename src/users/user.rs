//! One user: its passwords and its rights.

use std::fmt;
use std::sync::Arc;

use super::patterns::{Access, Pattern, Patterns};
use crate::commands::catalog;
use crate::password::Password;
use crate::table::{KEPT_TEXT_BYTES, LoggedIn};

pub(crate) struct User {
    pub name: Arc<str>,
    pub is_on: bool,
    /// False for the `default` that stands in when no file lists one.
    pub(super) is_listed: bool,
    pub needs_no_password: bool,
    pub(super) passwords: Vec<Password>,
    /// It is about RESTORE, which we lack. Redis writes it into every line that it saves.
    pub(super) skips_sanitizing: bool,
    /// By the commands' numbers.
    pub(super) commands: Vec<bool>,
    /// The rules that made those, from the last `+@all` or `-@all` on.
    pub(super) command_rules: Vec<String>,
    pub(super) keys: Patterns,
    pub(super) channels: Patterns,
    /// It may do everything, so no request needs a check.
    pub is_unrestricted: bool,
}

impl User {
    /// One that is off, and may do nothing.
    pub(super) fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            is_on: false,
            is_listed: true,
            needs_no_password: false,
            passwords: Vec::new(),
            skips_sanitizing: false,
            commands: vec![false; catalog().count()],
            command_rules: vec!["-@all".into()],
            keys: Patterns::default(),
            channels: Patterns::default(),
            is_unrestricted: false,
        }
    }

    pub(super) fn almighty(name: &str, passwords: &[Password]) -> Self {
        let mut user = Self::new(name);
        for rule in ["on", "allkeys", "allchannels", "allcommands"] {
            user.apply(rule).expect("these rules are sound");
        }
        user.is_listed = false;
        user.needs_no_password = passwords.is_empty();
        user.passwords = passwords.to_vec();
        user
    }

    pub(crate) fn logged_in(&self) -> LoggedIn {
        LoggedIn {
            name: self.name.to_string(),
            is_listed: self.is_listed,
            needs_no_password: self.needs_no_password,
        }
    }

    pub(super) fn accepts(&self, attempt: &Password) -> bool {
        let passwords = self.passwords.iter();
        passwords.fold(self.needs_no_password, |is, one| is | (one == attempt))
    }

    #[inline]
    pub(crate) fn may_run(&self, command_number: usize) -> bool {
        self.commands[command_number]
    }

    /// For a way in that does the work of this command.
    pub(crate) fn may_run_named(&self, name: &str) -> bool {
        let number = catalog().position(|(other, _)| other == name);
        self.may_run(number.expect("there is such a command"))
    }

    #[inline]
    pub(crate) fn may_access(&self, name: &[u8], access: Access) -> bool {
        self.keys.allow(name, access)
    }

    /// True only if it may read and write the key. It takes one comparison, and may miss.
    #[inline]
    pub(crate) fn has_likeliest_prefix(&self, name: &[u8]) -> bool {
        self.keys.likeliest_prefix_allows(name)
    }

    pub(crate) fn may_access_everything(&self, access: Access) -> bool {
        self.keys.allow_everywhere(access)
    }

    #[inline]
    pub(crate) fn may_read(&self, name: &[u8]) -> bool {
        self.keys.allow(name, Access::READ)
    }

    pub(crate) fn reads_everything(&self) -> bool {
        self.keys.allow_everywhere(Access::READ)
    }

    /// For a name from the history or the contention counts, which may be only a name's start.
    pub(crate) fn may_read_kept(&self, name: &[u8]) -> bool {
        match name.len() < KEPT_TEXT_BYTES {
            true => self.may_read(name),
            false => self.keys.allow_all_from(name, Access::READ),
        }
    }

    pub(crate) fn may_use_channel(&self, channel: &[u8]) -> bool {
        self.channels.allow(channel, Access::all())
    }

    /// As on Redis, it must be one of the user's patterns to the letter.
    pub(crate) fn may_subscribe_to_pattern(&self, pattern: &[u8]) -> bool {
        let mut own = self.channels.iter();
        self.channels.allow_everywhere(Access::all()) || own.any(|it| it.text.as_bytes() == pattern)
    }

    /// The most that checking a key costs, in bytes gone over.
    #[inline]
    pub(crate) fn key_work(&self, name: &[u8]) -> usize {
        self.keys.work(name)
    }

    /// The same for [`Self::may_read`].
    pub(crate) fn reading_work(&self, name: &[u8]) -> usize {
        usize::from(!self.reads_everything()) * self.key_work(name)
    }

    /// The same for a channel, which may have a key in its name.
    pub(crate) fn channel_work(&self, channel: &[u8]) -> usize {
        self.channels.work(channel) + self.reading_work(channel)
    }

    pub(crate) fn flags(&self) -> impl Iterator<Item = &'static str> {
        let flags = [
            (self.is_on, "on"),
            (!self.is_on, "off"),
            (self.needs_no_password, "nopass"),
            (self.skips_sanitizing, "skip-sanitize-payload"),
            (!self.skips_sanitizing, "sanitize-payload"),
        ];
        flags.into_iter().filter(|flag| flag.0).map(|flag| flag.1)
    }

    pub(crate) fn password_digests(&self) -> impl Iterator<Item = String> {
        self.passwords.iter().map(|it| hex::encode(it.digest()))
    }

    pub(crate) fn command_rules(&self) -> String {
        self.command_rules.join(" ")
    }

    pub(crate) fn key_rules(&self) -> String {
        let rule = |pattern: &Pattern| match pattern.access {
            Access::READ => format!("%R~{}", pattern.text),
            Access::WRITE => format!("%W~{}", pattern.text),
            _ => format!("~{}", pattern.text),
        };
        Vec::from_iter(self.keys.iter().map(rule)).join(" ")
    }

    pub(crate) fn channel_rules(&self) -> String {
        let rules = self.channels.iter().map(|it| format!("&{}", it.text));
        Vec::from_iter(rules).join(" ")
    }
}

/// Its line in ACL LIST, which is also a line of a users file.
impl fmt::Display for User {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut words = vec![format!("user {}", self.name)];
        words.extend(self.flags().map(String::from));
        words.extend(self.password_digests().map(|digest| format!("#{digest}")));
        words.push(self.key_rules());
        if !self.channels.allow_everywhere(Access::all()) {
            words.push("resetchannels".into());
        }
        words.extend([self.channel_rules(), self.command_rules()]);
        words.retain(|word| !word.is_empty());
        out.write_str(&words.join(" "))
    }
}
