//! Stories about what members store: lost files, the first wait, versions, and time across crashes.

use std::rc::Rc;

use redis::Value;
use tokio::time::{Instant, sleep};

use super::stories::{hold_job, lateness, tell};
use super::world::{Outcome, World, millis, simulate};
use crate::version::Version;

/// Stops a member of a new group, does `harm` to its disk, and checks how it refuses to start.
fn refuses_after(words: &str, harm: impl Fn(&World, usize)) {
    tell(async |world: &Rc<World>, [leader, victim, _]| {
        hold_job(world, leader).await;
        sleep(millis(50)).await;
        world.crash(victim, None);
        harm(world, victim);
        let contents = || world.hosts[victim].disk.borrow().contents();
        let before = contents();
        let refusal = format!("{:#}", world.try_start(victim).unwrap_err());
        assert!(refusal.contains(words), "{refusal}");
        assert!(refusal.contains("`leasehold cluster add`"), "{refusal}");
        let (advice, _) = refusal.split_once("If no majority is left").unwrap();
        assert!(!advice.contains("backup"), "{refusal}");
        assert!(contents() == before);
    });
}

#[test]
fn a_member_that_has_lost_files_refuses_to_start() {
    let cases: [(&[&str], _); 7] = [
        (&["synced"], "member-synced is missing"),
        (&["log"], "member-log-"),
        (&["synced", "log"], "member-log-* is missing"),
        (&["synced", "log-00000000000000000001"], "is missing"),
        (&["snapshot"], "member-snapshot-* is missing"),
        (&["synced", "log", "snapshot"], "is missing"),
        (&["state"], "member-state is missing"),
    ];
    for (kinds, words) in cases {
        refuses_after(words, |world, victim| {
            let disk = world.hosts[victim].disk.borrow();
            for name in disk.contents().keys() {
                if kinds.iter().any(|kind| name.contains(kind)) {
                    disk.lose(name);
                }
            }
        });
    }
}

#[test]
fn a_damaged_member_is_not_told_to_restore_a_backup() {
    for kind in ["member-state", "member-log", "member-snapshot"] {
        refuses_after("is damaged", |world, victim| {
            let disk = world.hosts[victim].disk.borrow();
            let name = disk
                .contents()
                .into_keys()
                .find(|name| name.starts_with(kind));
            disk.tamper(&name.unwrap(), |bytes| bytes[38] ^= 1);
        });
    }
}

#[test]
fn a_new_group_waits_for_the_longest_start_wait_of_its_founders() {
    simulate(0, 3, async |world| {
        world.hosts[1].start_wait.set(millis(5000));
        world.hosts[2].start_wait.set(millis(3000));
        world.heal();
        let began = Instant::now();
        world.client(0).call("GROUP.INIT").await;
        assert!(world.serves_within(&[0], millis(6000)).await);
        assert!(began.elapsed() >= millis(5000), "{:?}", began.elapsed());
    });
}

#[test]
fn a_new_group_has_the_latest_version_and_so_has_each_directory() {
    tell(async |world, [leader, follower, _]| {
        world.wipe(follower);
        world.start(follower);
        let format = |host: usize| world.hosts[host].disk.borrow().contents()["member-state"][12];
        assert_eq!(format(follower), 1);
        world.readmit(follower).await;
        for host in 0..3 {
            let version = world.node(host).unwrap().consensus.replica.version.get();
            assert_eq!((version, format(host)), (Version::LATEST, 2));
        }
        let info: String =
            redis::from_redis_value(world.insist(leader, "INFO cluster").await).unwrap();
        assert!(info.contains("cluster_version:2"), "{info}");
    });
}

#[test]
fn a_crash_loop_costs_a_lease_its_downtime_and_a_tick_each_time() {
    tell(async |world, [leader, ..]| {
        let due = hold_job(world, leader).await;
        for _ in 0..8 {
            sleep(millis(900)).await;
            (0..3).for_each(|host| world.crash(host, None));
            sleep(millis(20)).await;
            world.heal();
        }
        let late = lateness(world, leader, due).await;
        assert!((8 * 20..8 * (20 + 120)).contains(&late), "{late}");
    });
}

#[test]
fn a_group_with_no_deadline_pending_writes_nothing() {
    tell(async |world, [leader, ..]| {
        let mut client = world.client(leader);
        for line in ["SET lasting 1", "SET brief 1 PX 300"] {
            assert_eq!(client.call(line).await, Outcome::Reply(Value::Okay));
        }
        sleep(millis(1000)).await;
        let writes = || Vec::from_iter(world.hosts.iter().map(|host| host.disk.borrow().writes()));
        let before = writes();
        sleep(millis(3000)).await;
        assert_eq!(writes(), before);
    });
}
