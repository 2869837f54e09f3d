//! Who may log in, and what each may do. `commands/rights.rs` holds requests to it.

mod audit;
mod categories;
mod directory;
mod file;
mod patterns;
#[cfg(test)]
mod tests;
mod throttle;
mod user;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use audit::{Actor, Audit, Event};
pub(crate) use categories::Categories;
#[cfg(test)]
pub(crate) use directory::Listed;
pub(crate) use directory::{Directory, USERS_FILE};
#[cfg(any(test, fuzzing))]
pub(crate) use file::parse;
pub(crate) use patterns::Access;
pub(crate) use throttle::Throttle;
pub(crate) use user::User;

use crate::password::Password;
use crate::table::LoggedIn;

pub(crate) const DEFAULT: &str = "default";
/// Why a certificate has not logged its client in.
pub(crate) const UNCERTIFIED: &str = "its certificate names no user that is on";

/// All the users at one time. One of them is always `default`.
pub(crate) struct Users {
    by_name: BTreeMap<Arc<str>, Arc<User>>,
    default: Arc<User>,
    pub is_from_file: bool,
    /// Some user may not read every name.
    pub hides_names: bool,
}

impl Users {
    /// `listed` is what the users file holds, if there is one.
    fn new(listed: Option<&[Arc<User>]>, passwords: &[Password]) -> Self {
        let named = |user: &Arc<User>| (user.name.clone(), user.clone());
        let mut by_name = BTreeMap::from_iter(listed.unwrap_or_default().iter().map(named));
        let unlisted = || match (passwords, listed) {
            ([], Some(_)) => User::new(DEFAULT),
            _ => User::almighty(DEFAULT, passwords),
        };
        let default = by_name.entry(DEFAULT.into());
        let default = default.or_insert_with(|| unlisted().into()).clone();
        Self {
            hides_names: by_name.values().any(|user| !user.reads_everything()),
            is_from_file: listed.is_some(),
            by_name,
            default,
        }
    }

    pub(crate) fn default_user(&self) -> &Arc<User> {
        &self.default
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Arc<User>> {
        self.by_name.values()
    }

    pub(crate) fn get(&self, name: &[u8]) -> Option<&Arc<User>> {
        self.by_name.get(str::from_utf8(name).ok()?)
    }

    pub(crate) fn enabled(&self, name: &str) -> Option<&Arc<User>> {
        self.by_name.get(name).filter(|user| user.is_on)
    }

    /// The user that a connection from before these users goes on as. The name is not enough: it
    /// must not become the almighty `default`, nor a user whose password it never gave.
    pub(crate) fn successor(&self, earlier: &LoggedIn) -> Option<&Arc<User>> {
        self.enabled(&earlier.name).filter(|user| {
            (user.is_listed || !earlier.is_listed)
                && (user.needs_no_password || !earlier.needs_no_password)
        })
    }

    /// The user that a connection has before any AUTH. A certificate that names no user gets none,
    /// or turning its user off would give it the rights of `default`.
    pub(crate) fn on_arrival(&self, certified: Option<&str>) -> Option<&Arc<User>> {
        match certified {
            Some(name) => self.enabled(name),
            None => Some(&self.default).filter(|user| user.is_on && user.needs_no_password),
        }
    }

    /// The error is for the log. A client is told only that it failed.
    pub(crate) fn log_in(&self, name: &[u8], attempt: &[u8]) -> Result<&Arc<User>, &'static str> {
        // Before the lookup, so that the time taken does not tell which users there are.
        self.log_in_by_digest(name, &Password::new(attempt))
    }

    pub(crate) fn log_in_by_digest(
        &self,
        name: &[u8],
        attempt: &Password,
    ) -> Result<&Arc<User>, &'static str> {
        let user = self.get(name).ok_or("no such user")?;
        if !user.is_on {
            return Err("the user is off");
        }
        user.accepts(attempt)
            .then_some(user)
            .ok_or("wrong password")
    }

    /// What the log may show of a name that was asked for. Any other may be a misplaced password.
    pub(crate) fn loggable<'a>(&self, name: &'a [u8]) -> &'a [u8] {
        self.get(name).map_or(b"(unknown)", |_| name)
    }

    /// For members to compare.
    pub(crate) fn digest(&self) -> Vec<u8> {
        let lines = Vec::from_iter(self.iter().map(|user| user.to_string()));
        Password::new(lines.join("\n")).digest().to_vec()
    }
}
