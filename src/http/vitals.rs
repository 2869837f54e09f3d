//! The server's figures at one instant, and whether it is ready.

use serde::Serialize;

use crate::commands::InfoField;
use crate::engine::{Inspection, Standing};
use crate::table::{DATABASES, Db, Histogram};

pub(super) const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Default, Serialize)]
pub(super) struct Vitals {
    pub serving: bool,
    /// `None` unless it is serving.
    pub population: Option<Population>,
    pub grants: u64,
    pub refusals: u64,
    pub releases: u64,
    pub expiries: u64,
    pub breaks: u64,
    pub clients: usize,
    pub memory: usize,
    pub max_memory: usize,
    #[serde(skip)]
    pub wait: Histogram,
    #[serde(skip)]
    pub hold: Histogram,
    #[serde(skip)]
    pub info: Vec<InfoField>,
}

#[derive(Serialize)]
pub(super) struct Population {
    pub keys: usize,
    pub holders: usize,
    pub waiters: usize,
}

impl Vitals {
    pub(super) fn read(engine: Inspection) -> Self {
        let (table, activity) = (&*engine.table, engine.table.activity());
        let serving = engine.standing == Standing::Serving;
        Self {
            serving,
            population: serving.then(|| Population {
                keys: (0..DATABASES as Db).map(|db| table.key_counts(db).0).sum(),
                holders: table.holder_count(),
                waiters: table.waiter_count(),
            }),
            grants: activity.grants,
            refusals: activity.refusals,
            releases: activity.releases,
            expiries: activity.expiries,
            breaks: activity.breaks,
            clients: engine.clients,
            memory: table.used_memory(),
            max_memory: engine.max_memory,
            wait: activity.wait.clone(),
            hold: activity.hold.clone(),
            info: engine.info(),
        }
    }

    /// A line of INFO.
    pub(super) fn field(&self, name: &str) -> Option<&str> {
        let field = self.info.iter().find(|field| field.name == name);
        field.map(|field| &*field.value)
    }

    /// Why clients should not be sent here, if they should not. A follower does not serve, but it
    /// is ready while it can pass clients on to a leader.
    pub(super) fn obstacle(&self) -> Option<String> {
        let cluster_ready = self.field("cluster_ready");
        if cluster_ready.map_or(self.serving, |ready| ready == "1") {
            return None;
        }
        let wait = self.field("loading_eta_seconds");
        Some(match wait.zip(self.field("loading_reason")) {
            Some((seconds, reason)) => format!("waiting {seconds} s more, because {reason}"),
            None if cluster_ready.is_some() => "this member is not in touch with a leader".into(),
            None => "this server is not serving locks now".into(),
        })
    }
}

#[cfg(test)]
impl Vitals {
    pub(super) fn of_member(serving: bool, fields: &[(&'static str, &str)]) -> Self {
        let field = |&(name, value): &(&'static str, &str)| InfoField::new("cluster", name, value);
        Self {
            serving,
            info: fields.iter().map(field).collect(),
            ..Self::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_is_ready_when_its_group_says_so_and_a_lone_server_when_it_serves() {
        for serving in [false, true] {
            let is_ready = |fields| Vitals::of_member(serving, fields).obstacle().is_none();
            assert_eq!(is_ready(&[]), serving);
            assert!(is_ready(&[("cluster_ready", "1")]));
            assert!(!is_ready(&[("cluster_ready", "0")]));
        }
    }
}
