//! How the tools reach this server, so that the status page can show a command that works.

use serde_json::{Value, json};

use crate::users::{self, User, Users};

#[derive(Clone, Default)]
pub(crate) struct Dialling {
    pub port: u16,
    /// From `--advertise`. With none, the page takes the host that its viewer reached.
    pub address: Option<String>,
    pub has_tls: bool,
    pub needs_certificate: bool,
}

impl Dialling {
    /// `is_logged_in` says that the viewer gave a password.
    pub(super) fn describe(&self, users: &Users, viewer: &User, is_logged_in: bool) -> Value {
        let may_break = viewer.may_run_named("lock.break");
        let is_named = users.is_from_file && is_logged_in && &*viewer.name != users::DEFAULT;
        json!({
            "port": self.port,
            "address": self.address,
            "has_tls": self.has_tls,
            "needs_certificate": self.needs_certificate,
            "needs_password": !viewer.needs_no_password && is_logged_in,
            "may_break": may_break,
            "user": (is_named && may_break).then_some(&*viewer.name),
        })
    }
}
