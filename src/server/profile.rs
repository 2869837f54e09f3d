//! The settings that should be the same on every member, because clients get the leader's.

use super::flags::{Flags, listed};
use crate::cluster::{Profile, Setting};
use crate::commands::Settings;

pub(super) fn of(flags: &Flags, settings: &Settings, priority: i32) -> Profile {
    let shown = |value: &dyn ToString| Setting::Shown(value.to_string());
    let time = |time| shown(&humantime::format_duration(time));
    let list = |items| shown(&listed(items).join(","));
    let users = settings.users.current();
    // With no file, all that can differ among the users is the password.
    let secret = if users.is_from_file {
        "users-file"
    } else {
        "password"
    };
    let settings = [
        ("blocked-exempt", list(&flags.blocked_exempt)),
        ("cluster-mode", shown(&flags.cluster_mode)),
        (
            "election-timeout",
            time(flags.member.timing().election_timeout),
        ),
        ("max-client-memory", shown(&flags.max_client_memory)),
        ("max-clients", shown(&settings.max_clients)),
        (
            "max-hold",
            shown(&super::max_hold::summary(&flags.max_hold)),
        ),
        ("max-memory", shown(&settings.max_memory)),
        ("metrics-prefix", list(&flags.metrics_prefix)),
        ("notify-keyspace-events", shown(&settings.keyspace_events)),
        (secret, Setting::Hidden(users.digest())),
        ("script-memory", shown(&settings.script_memory)),
        ("script-timeout", time(settings.script_timeout)),
        ("strict-del", shown(&settings.strict_del)),
        ("tls-client-ca", shown(&flags.tls_client_ca.is_some())),
        ("tls-client-user", shown(&flags.tls_client_user.is_some())),
        ("has-users-file", shown(&users.is_from_file)),
    ];
    Profile {
        release: env!("CARGO_PKG_VERSION").into(),
        priority,
        has_users_file: users.is_from_file,
        settings: settings.map(|(name, value)| (name.into(), value)).into(),
    }
}
