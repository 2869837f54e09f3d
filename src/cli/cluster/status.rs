//! The reply to GROUP.STATUS, as a table or as JSON.

use std::collections::HashMap;

use anyhow::{Context, Result};
use leasehold_client::raw::Connection;
use redis::{FromRedisValue, Value, cmd};
use serde::Serialize;

use crate::escape::escape;
use crate::tools::output;

/// What is optional is known only to a leader, and not to one of the first release.
#[derive(Serialize)]
pub(super) struct Status {
    node: String,
    role: String,
    term: u64,
    pub ready: bool,
    members: Vec<Member>,
    version: Option<u64>,
    failure_tolerance: Option<u64>,
    pub election_timeout_ms: Option<u64>,
}

#[derive(Serialize)]
struct Member {
    name: String,
    id: String,
    role: String,
    address: String,
    advertise: String,
    in_touch: Option<bool>,
    behind: Option<u64>,
    caught_up: Option<bool>,
    last_contact_ms: Option<u64>,
    release: Option<String>,
    speaks: Option<u64>,
    priority: Option<i64>,
    differences: Vec<Difference>,
}

#[derive(Serialize)]
struct Difference {
    setting: String,
    value: Option<String>,
    leader_value: Option<String>,
}

type Fields = HashMap<String, Value>;

fn field<T: FromRedisValue>(fields: &Fields, name: &str) -> Result<T> {
    redis::from_redis_value_ref(fields.get(name).unwrap_or(&Value::Nil))
        .with_context(|| format!("the reply has no proper {name}"))
}

fn list<T>(fields: &Fields, name: &str, read: fn(&Fields) -> Result<T>) -> Result<Vec<T>> {
    field::<Vec<Fields>>(fields, name)?
        .iter()
        .map(read)
        .collect()
}

impl Status {
    /// Goes on past a member that knows of no leader, and returns the best-informed answer.
    pub(super) async fn fetch(connection: &mut Connection) -> Result<Self> {
        let mut best = Self::ask(connection).await?;
        for _ in 1..connection.server_count() {
            if best.leader().is_some() {
                break;
            }
            connection.move_on();
            if let Ok(next) = Self::ask(connection).await
                && (next.leader().is_some() || best.members.is_empty() && !next.members.is_empty())
            {
                best = next;
            }
        }
        Ok(best)
    }

    pub(super) async fn ask(connection: &mut Connection) -> Result<Self> {
        let group: Fields = connection.call(&cmd("GROUP.STATUS")).await?;
        Ok(Self {
            node: field(&group, "node")?,
            role: field(&group, "role")?,
            term: field(&group, "term")?,
            ready: field(&group, "ready")?,
            members: list(&group, "members", Member::read)?,
            version: field(&group, "version")?,
            failure_tolerance: field(&group, "failure_tolerance")?,
            election_timeout_ms: field(&group, "election_timeout_ms")?,
        })
    }

    pub(super) fn leader(&self) -> Option<&str> {
        let leader = self.members.iter().find(|member| member.role == "leader");
        Some(&leader?.name)
    }

    pub(super) fn has_member(&self, name: &str) -> bool {
        self.members.iter().any(|member| member.name == name)
    }

    pub(super) fn is_whole(&self) -> bool {
        let is_there = |member: &Member| member.caught_up.or(member.in_touch) == Some(true);
        self.members.iter().all(is_there)
    }

    pub(super) fn print(&self) -> Result<()> {
        if !self.members.is_empty() {
            let header = [
                "NAME", "ROLE", "PEERS", "CLIENTS", "STATE", "HEARD", "VERSION", "PRIORITY",
            ];
            output::print(output::table(header, self.members.iter().map(Member::row)))?;
        }
        if let Some((version, count)) = self.version.zip(self.failure_tolerance) {
            let failures = if count == 1 { "failure" } else { "failures" };
            output::print(format_args!(
                "\nThe group has version {version}, and can take {count} more {failures}."
            ))?;
        }
        for member in &self.members {
            for difference in &member.differences {
                let line = format!("{} {}.", member.name, difference.describe());
                output::print(escape(line.as_bytes()))?;
            }
        }
        let node = &self.node;
        match self.role.as_str() {
            _ if self.ready => {}
            "unformed" => output::warn(format_args!("{node} is in no group yet")),
            "removed" => output::warn(format_args!("{node} was removed from its group")),
            "leader" => output::warn("the group is waiting for earlier leases to end"),
            _ => output::warn(format_args!(
                "{node} knows of no leader that has a majority"
            )),
        }
        Ok(())
    }
}

impl Member {
    fn read(member: &Fields) -> Result<Self> {
        Ok(Self {
            name: field(member, "name")?,
            id: field(member, "id")?,
            role: field(member, "role")?,
            address: field(member, "address")?,
            advertise: field(member, "advertise")?,
            in_touch: field(member, "in_touch")?,
            behind: field(member, "behind")?,
            caught_up: field(member, "caught_up")?,
            last_contact_ms: field(member, "last_contact_ms")?,
            release: field(member, "release")?,
            speaks: field(member, "speaks")?,
            priority: field(member, "priority")?,
            differences: list(member, "differences", Difference::read)?,
        })
    }

    fn row(&self) -> Vec<String> {
        let state = match (self.in_touch, self.behind) {
            (Some(true), Some(0)) => "up to date".into(),
            (Some(true), Some(behind)) if self.caught_up == Some(false) => {
                format!("catching up, {behind} behind")
            }
            (Some(true), Some(behind)) => format!("{behind} behind"),
            (Some(false), Some(behind)) => format!("not answering, {behind} behind"),
            _ => "unknown".into(),
        };
        let heard = self
            .last_contact_ms
            .map(|ms| format!("{:.1}s ago", ms as f64 / 1000.0));
        let version = self.speaks.map(|speaks| match &self.release {
            Some(release) => format!("{speaks} ({release})"),
            None => speaks.to_string(),
        });
        let known = [
            &self.name,
            &self.role,
            &self.address,
            &self.advertise,
            &state,
        ];
        let unsure = [heard, version, self.priority.map(|it| it.to_string())];
        let unsure = unsure.map(|cell| cell.unwrap_or_else(|| "-".into()));
        let cells = known.into_iter().chain(&unsure);
        cells.map(|cell| escape(cell.as_bytes())).collect()
    }
}

impl Difference {
    fn read(difference: &Fields) -> Result<Self> {
        Ok(Self {
            setting: field(difference, "setting")?,
            value: field(difference, "value")?,
            leader_value: field(difference, "leader_value")?,
        })
    }

    fn describe(&self) -> String {
        let setting = &self.setting;
        match self.value.as_ref().zip(self.leader_value.as_ref()) {
            Some((own, leaders)) => {
                format!("has --{setting} '{own}', and the leader has '{leaders}'")
            }
            None => format!("has another --{setting} than the leader"),
        }
    }
}
