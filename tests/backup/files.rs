//! Files of the first release, damage, and mistakes.

use std::fs;

use tempfile::TempDir;

use crate::rig::*;
use crate::support::Process;

const WAIT: &[&str] = &["--start-wait=1ms"];
const SNAPSHOT: &str = "format-1/data/snapshot-00000000000000000089";

#[test]
fn each_member_of_the_first_release_restores_its_snapshot_and_its_log() {
    for name in ["a", "b", "c"] {
        let source = copy_of(&fixture("format-1-group").join(name));
        let report = verify(source.path());
        assert!(
            report["format"] == 1 && report["member"]["name"] == name,
            "{report}"
        );
        assert_eq!(
            report["member"]["voters"],
            serde_json::json!(["a", "b", "c"])
        );
        assert_eq!(report["databases"], serde_json::json!({"0": 11, "15": 11}));
        assert_eq!(report["last_token"], 1798236721007525_u64);

        let server = Process::start_in(restore(source.path(), WAIT).0, &[]);
        assert_eq!(ask::<(u8, u8)>(&server, "LOCK.STOCK seats"), (7, 6));
        assert_eq!(
            ask::<u64>(&server, "LOCK.COMMIT seats buyer"),
            1798236721007509
        );
        let script = "EVALSHA 4dba3199a26eb197eaa33946e6596073cb17ceb2 0";
        assert_eq!(ask::<String>(&server, script), "log");
    }
}

#[test]
fn a_snapshot_of_the_first_release_restores_under_any_name() {
    let files = TempDir::new().unwrap();
    let file = files.path().join("monday");
    fs::copy(fixture(SNAPSHOT), &file).unwrap();
    let before = verify(&file);
    assert!(
        before["kind"] == "snapshot" && before["keys"].as_u64() > Some(0),
        "{before}"
    );
    let after = verify(&restore(&file, WAIT).0.path().join("data"));
    assert_eq!(after["databases"], before["databases"]);
    assert!(after["last_token"].as_u64() > before["last_token"].as_u64());
}

#[test]
fn a_backup_that_is_cut_short_or_corrupt_is_refused() {
    let server = Process::start(&[]);
    let (file, new) = (
        server.dir().with_file_name("backup"),
        server.dir().with_file_name("new"),
    );
    fill(&server);
    succeeds(backup(&server.url(), &file, &[]));
    let whole = fs::read(&file).unwrap();
    let places = [
        0,
        20,
        40,
        whole.len() / 2,
        whole.len() - 20,
        whole.len() - 1,
    ];
    let cut = places.map(|place| whole[..place].to_vec());
    let flipped = places.map(|place| {
        let mut bytes = whole.clone();
        bytes[place] ^= 1;
        bytes
    });
    for bytes in cut.into_iter().chain(flipped).chain([whole.repeat(2)]) {
        fs::write(&file, bytes).unwrap();
        fails(
            tool(&["verify", text(&file)]),
            "backup is damaged at offset",
        );
        fails(restore_to(&file, &new, WAIT), "backup is damaged at offset");
        assert!(!new.exists());
    }
}

#[test]
fn a_directory_with_a_damaged_or_missing_file_is_refused() {
    for (dir, name) in [
        ("format-1/data", "log-00000000000000000001"),
        ("format-1-group/a", "member-log-00000000000000000001"),
        ("format-1-group/a", "member-snapshot-00000000000000000060"),
        ("format-1-group/a", "member-state"),
        ("format-1-group/a", "member-synced"),
    ] {
        let copy = copy_of(&fixture(dir));
        let file = copy.path().join(name);
        let mut bytes = fs::read(&file).unwrap();
        let last_used = bytes.iter().rposition(|byte| *byte != 0).unwrap();
        bytes[last_used] ^= 1;
        fs::write(&file, bytes).unwrap();
        fails(tool(&["verify", text(copy.path())]), "is damaged");
        fs::remove_file(file).unwrap();
        fails(tool(&["verify", text(copy.path())]), "missing");
    }
}

#[test]
fn what_precedes_damage_to_a_log_can_be_restored_once_synced_is_deleted() {
    let copy = copy_of(&fixture("format-1/data"));
    let log = copy.path().join("log-00000000000000000001");
    let mut bytes = fs::read(&log).unwrap();
    let last_used = bytes.iter().rposition(|byte| *byte != 0).unwrap();
    bytes[last_used] ^= 1;
    fs::write(log, bytes).unwrap();
    fs::remove_file(copy.path().join("synced")).unwrap();
    fails(tool(&["verify", text(copy.path())]), "may lack records");
    let (home, said) = restore(copy.path(), WAIT);
    assert!(said.contains("may lack records"), "{said}");
    assert!(verify(&home.path().join("data"))["keys"].as_u64() > Some(0));
}

#[test]
fn mistakes_are_refused_and_change_nothing() {
    let (source, used) = (
        copy_of(&fixture("format-1-group/a")),
        TempDir::new().unwrap(),
    );
    let (source, used) = (source.path(), used.path());
    let (new, snapshot) = (
        used.join("new"),
        source.join("member-snapshot-00000000000000000060"),
    );
    let renamed = used.join("renamed");
    fs::copy(&snapshot, &renamed).unwrap();
    let before = (contents(source), contents(used));
    fails(restore_to(source, &new, &[]), "--start-wait");
    fails(restore_to(source, &new, &["--start-wait=0"]), "must wait");
    let too_high = ["--start-wait=1s", "--tokens-above=9007199254740992"];
    fails(restore_to(source, &new, &too_high), "--tokens-above");
    fails(restore_to(source, used, WAIT), "is not empty");
    fails(restore_to(source, &renamed, WAIT), "as a directory");
    fails(restore_to(source, source, WAIT), "must not change");
    fails(
        restore_to(source, &source.join("new/data"), WAIT),
        "must not change",
    );
    fails(restore_to(&snapshot, &new, WAIT), "whole directory");
    fails(restore_to(&renamed, &new, WAIT), "not a backup");
    fails(restore_to(&used.join("absent"), &new, WAIT), "cannot read");
    fails(tool(&["verify", text(used)]), "no Leasehold data");
    assert!((contents(source), contents(used)) == before);

    // A new volume is not quite empty.
    fs::create_dir_all(new.join("lost+found")).unwrap();
    succeeds(restore_to(source, &new, WAIT));
    fails(restore_to(source, &new, WAIT), "is not empty");
}
