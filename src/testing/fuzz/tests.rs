//! Runs every target on its seeds, which include the inputs that once made it fail.

use std::fs;
use std::path::Path;

use crate::commit::image::Source;
use crate::commit::local::write_backup;

/// Gives `target` each file in the folder, whole and cut short.
fn replay(folder: &str, target: impl Fn(&[u8])) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
    let files: Vec<_> = fs::read_dir(&folder).unwrap().collect();
    assert!(!files.is_empty(), "{folder:?} has no seeds");
    for file in files {
        let path = file.unwrap().path();
        println!("{path:?}");
        let seed = fs::read(path).unwrap();
        (0..=8).for_each(|eighths| target(&seed[..seed.len() * eighths / 8]));
    }
}

#[test]
fn what_clients_type() {
    replay("fuzz/seeds/requests", super::requests);
    replay("fuzz/seeds/inline", super::inline);
    replay("fuzz/seeds/glob", super::glob);
    replay("fuzz/seeds/secret_file", super::secret_file);
    replay("fuzz/seeds/users_file", super::users_file);
}

#[test]
fn what_a_tool_is_told() {
    replay("fuzz/seeds/server_info", super::server_info);
}

#[test]
fn what_a_server_loads() {
    let dir = tempfile::tempdir().unwrap();
    replay("fuzz/seeds/log", |input| super::log(input, dir.path()));
    replay("fuzz/seeds/snapshot", |input| {
        super::snapshot(input, dir.path())
    });
    replay("fuzz/seeds/effects", super::effects);
}

#[test]
fn what_a_restore_loads() {
    let (dir, other) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let seeds = "tests/fixtures/format-1-group/a";
    replay(seeds, |input| _ = super::member(input, dir.path()));
    replay("fuzz/seeds/backup", |input| {
        _ = super::backup(input, other.path())
    });

    let member = Path::new(env!("CARGO_MANIFEST_DIR")).join(seeds);
    let log = fs::read(member.join(format!("member-log-{:020}", 1))).unwrap();
    // Any sound first frame also passes for `member-synced`.
    assert_eq!(super::member(&log, dir.path()), 2);
    let mut backup = Vec::new();
    write_backup(&mut Source::read(&member).unwrap().image, &mut backup).unwrap();
    assert!(super::backup(&backup, other.path()));
}

#[test]
fn scripts_and_their_values() {
    replay("fuzz/seeds/script_text", super::script_text);
    replay("fuzz/seeds/script_values", super::script_values);
}

#[test]
fn what_members_send() {
    replay(
        "tests/fixtures/format-1-group/messages",
        super::peer_messages,
    );
    replay("fuzz/seeds/peer_proofs", super::peer_proofs);
}
