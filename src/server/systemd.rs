//! Tells systemd when the server is ready, and until then why not.

use std::time::Duration;

use sd_notify::NotifyState;
use tokio::time::sleep;

use crate::engine::Handle;
use crate::status::{Role, Status};

const LOOK_INTERVAL: Duration = Duration::from_millis(250);

pub(crate) async fn report_to_systemd(engine: Handle) {
    if std::env::var_os("NOTIFY_SOCKET").is_none() {
        return;
    }
    let mut told = None;
    loop {
        let found = engine.inspect(|engine| describe(&engine.status())).await;
        if let Some((has_started, text)) = found.as_ref().filter(|_| found != told) {
            let states = [NotifyState::Status(text), NotifyState::Ready];
            if let Err(error) = sd_notify::notify(&states[..1 + usize::from(*has_started)]) {
                return tracing::warn!("cannot notify systemd: {error}");
            }
            told = found;
        }
        sleep(LOOK_INTERVAL).await;
    }
}

/// A member that is in no group has started too: its operator must get the prompt back to form one.
fn describe(status: &Status) -> (bool, String) {
    let role = status.commit.group.as_ref().map(|group| group.role);
    let needs_operator = matches!(role, Some(Role::Unformed | Role::Removed));
    match status.obstacle() {
        None => (true, "serving".into()),
        Some(why) => (needs_operator, format!("not serving: {why}")),
    }
}
