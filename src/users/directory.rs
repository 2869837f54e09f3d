//! The users in force, which the engines, the listeners and the HTTP port all read.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use tokio::sync::watch;

use super::{DEFAULT, User, Users, file};
use crate::password::Password;
use crate::reload::Reloader;
use crate::{limits, secret};

/// Its name to the reloader.
pub(crate) const USERS_FILE: &str = "users-file";

#[derive(Clone)]
pub(crate) struct Directory {
    sources: Arc<Mutex<(Passwords, Option<Listed>)>>,
    current: watch::Sender<Arc<Users>>,
}

/// Those of the flags. While one is being changed, there are the old and the new one.
struct Passwords(Vec<Password>);

/// What a users file holds.
pub(crate) struct Listed {
    users: Vec<Arc<User>>,
    ends_its_line: bool,
}

impl Directory {
    /// Until there is a users file, `default` is the only user.
    pub(crate) fn new(password: Option<&str>) -> Self {
        let passwords = Vec::from_iter(password.map(Password::new));
        Self {
            current: watch::Sender::new(Users::new(None, &passwords).into()),
            sources: Arc::new(Mutex::new((Passwords(passwords), None))),
        }
    }

    pub(crate) fn current(&self) -> Arc<Users> {
        self.current.borrow().clone()
    }

    pub(crate) fn follow(&self) -> watch::Receiver<Arc<Users>> {
        self.current.subscribe()
    }

    pub(crate) fn follow_password_file(&self, path: &Path, reloader: &Reloader) -> Result<()> {
        let directory = self.clone();
        let put = move |passwords| directory.change(|sources| sources.0 = passwords);
        reloader.feed("password-file", path, Passwords::read, put)
    }

    /// `may_be_open` says whether the file may let `default` in with no password.
    pub(crate) fn follow_users_file(
        &self,
        path: &Path,
        may_be_open: bool,
        reloader: &Reloader,
    ) -> Result<()> {
        let (directory, sources) = (self.clone(), self.sources.clone());
        let load = move |path: &Path| {
            let new = Listed::read(path, may_be_open)?;
            let sources = sources.lock().expect("no edit panics");
            // A line that is cut before its `-@dangerous` has no other mistake.
            ensure!(
                new.ends_its_line || !sources.1.as_ref().is_some_and(|old| old.ends_its_line),
                "{} no longer ends with a newline, so it may be half written",
                path.display()
            );
            Ok(new)
        };
        reloader.feed(USERS_FILE, path, load, move |it| directory.replace(it))
    }

    pub(crate) fn replace(&self, listed: Listed) {
        self.change(|sources| sources.1 = Some(listed));
    }

    fn change(&self, edit: impl FnOnce(&mut (Passwords, Option<Listed>))) {
        let mut sources = self.sources.lock().expect("no edit panics");
        edit(&mut sources);
        let (Passwords(passwords), listed) = &*sources;
        if !passwords.is_empty() && listed.as_ref().and_then(Listed::default).is_some() {
            tracing::warn!("the users file lists `default`, so the password is not used");
        }
        let users = Users::new(listed.as_ref().map(|it| &*it.users), passwords);
        self.current.send_replace(users.into());
    }
}

impl Passwords {
    /// Sorted, so that members whose files differ only in order agree.
    fn read(path: &Path) -> Result<Self> {
        let mut all = Vec::from_iter(secret::read(path)?.iter().map(Password::new));
        all.sort_by(|one, other| one.digest().cmp(other.digest()));
        Ok(Self(all))
    }
}

impl fmt::Display for Passwords {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self.0.len() {
            1 => "one password is accepted",
            _ => "two passwords are accepted",
        })
    }
}

impl Listed {
    fn read(path: &Path, may_be_open: bool) -> Result<Self> {
        let (name, mut bytes, most) = (path.display(), Vec::new(), limits::USERS_FILE_BYTES);
        File::open(path)
            .and_then(|file| file.take(most as u64 + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {name}"))?;
        ensure!(bytes.len() <= most, "{name} is longer than {most} bytes");
        Self::parse(&bytes, may_be_open).with_context(|| name.to_string())
    }

    pub(crate) fn parse(bytes: &[u8], may_be_open: bool) -> Result<Self> {
        let listed = Self {
            users: file::parse(bytes)?,
            ends_its_line: matches!(bytes.last(), Some(b'\r' | b'\n')),
        };
        // A file is empty for a moment while it is being written.
        ensure!(!listed.users.is_empty(), "it lists no users");
        let is_open = |user: &User| user.is_on && user.needs_no_password;
        ensure!(
            may_be_open || !listed.default().is_some_and(is_open),
            "anyone who can reach this server would be the user `default`: give it a password, \
             turn it off, or pass --allow-no-password"
        );
        Ok(listed)
    }

    fn default(&self) -> Option<&User> {
        Some(self.users.iter().find(|user| *user.name == *DEFAULT)?)
    }
}

impl fmt::Display for Listed {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let on = self.users.iter().filter(|user| user.is_on).count();
        write!(out, "{on} of its {} users are on", self.users.len())
    }
}
