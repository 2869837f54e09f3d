//! The changes in a group, told as the events that a Redis Sentinel publishes.

use std::collections::BTreeSet;

use crate::commands::SENTINEL_SERVICE as SERVICE;
use crate::status::{GroupStatus, MemberStatus};

/// A channel and a message.
type Event = (&'static str, String);

/// What subscribers have been told.
#[derive(Default)]
pub(super) struct Announcer {
    leader: Option<MemberStatus>,
    is_down: bool,
    /// The id and the address of each other sentinel.
    sentinels: BTreeSet<String>,
}

fn address(member: &MemberStatus) -> String {
    let (host, port) = member.host_and_port();
    format!("{host} {port}")
}

impl Announcer {
    /// What has happened since the last call.
    pub(super) fn events(&mut self, group: &GroupStatus) -> Vec<Event> {
        let mut events = match &self.leader {
            Some(old) => self.about_leader(old, group),
            None => Vec::new(),
        };
        self.is_down = group.leading_member().is_none();
        let Some(leader) = group.leading_member() else {
            return events;
        };
        let sentinels = group.other_sentinels().map(|(member, port)| {
            format!("{} {} {port}", member.node_id(), member.host_and_port().0)
        });
        let sentinels = BTreeSet::from_iter(sentinels);
        for new in sentinels.difference(&self.sentinels) {
            events.push((
                "+sentinel",
                format!("sentinel {new} @ {SERVICE} {}", address(leader)),
            ));
        }
        (self.leader, self.sentinels) = (Some(leader.clone()), sentinels);
        events
    }

    fn about_leader(&self, old: &MemberStatus, group: &GroupStatus) -> Vec<Event> {
        let from = address(old);
        let master = format!("master {SERVICE} {from}");
        match group.leading_member().map(address) {
            None if self.is_down => vec![],
            None => {
                let verdict = format!("{master} #quorum {0}/{0}", group.majority());
                vec![("+sdown", master), ("+odown", verdict)]
            }
            Some(to) if to != from => {
                let (host, port) = old.host_and_port();
                vec![
                    ("+new-epoch", group.term.to_string()),
                    ("+switch-master", format!("{SERVICE} {from} {to}")),
                    // node-redis does not listen for the switch itself.
                    (
                        "+slave",
                        format!("slave {host}:{port} {from} @ {SERVICE} {to}"),
                    ),
                ]
            }
            Some(_) if self.is_down => vec![("-sdown", master.clone()), ("-odown", master)],
            Some(_) => vec![],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A group of this many, as its first member sees it.
    fn group(size: u64, leader: Option<u64>) -> GroupStatus {
        let member = |id| MemberStatus {
            id,
            name: format!("m{id}"),
            advertise: format!("h{id}:6379"),
            sentinel_port: Some(26379),
            is_leader: leader == Some(id),
        };
        GroupStatus {
            me: member(1),
            members: (1..=size).map(member).collect(),
            voters: (1..=size).map(|id| member(id).name).collect(),
            term: 7,
            ..GroupStatus::default()
        }
    }

    #[test]
    fn each_change_is_told_once() {
        let mut announcer = Announcer::default();
        let mut told = |size, leader| {
            let events = announcer.events(&group(size, leader)).into_iter();
            Vec::from_iter(events.map(|(channel, message)| format!("{channel} {message}")))
        };
        assert!(told(3, None).is_empty());
        assert!(
            told(3, Some(2))
                .iter()
                .all(|it| it.starts_with("+sentinel"))
        );
        assert!(told(3, Some(2)).is_empty());
        let down = [
            "+sdown master leasehold h2 6379",
            "+odown master leasehold h2 6379 #quorum 2/2",
        ];
        assert_eq!(told(3, None), down);
        assert!(told(3, None).is_empty());
        let back = [
            "-sdown master leasehold h2 6379",
            "-odown master leasehold h2 6379",
        ];
        assert_eq!(told(3, Some(2)), back);
        assert_eq!(told(3, None), down);
        let switch = [
            "+new-epoch 7",
            "+switch-master leasehold h2 6379 h3 6379",
            "+slave slave h2:6379 h2 6379 @ leasehold h3 6379",
        ];
        assert_eq!(told(3, Some(3)), switch);
        let joined = format!("+sentinel sentinel {:040x} h4 26379 @ leasehold h3 6379", 4);
        assert_eq!(told(4, Some(3)), [joined]);
    }
}
