//! Writes docs/commands.md from the command list, and fails when the page is out of date.

use std::fmt::Write;

use super::introspection::usage;
use super::list::GROUPS;

const INTRODUCTION: &str = "\
# Commands

Every command that Leasehold offers. Any other is refused with `ERR unknown command`. Redis commands
answer as Redis does, apart from [a few differences](differences.md). [Native leases](leases.md)
describes the `LOCK` commands in full.

`[a]` is optional, `<a b>` is a group, `a | b` is a choice, and `...` repeats what stands before it.

<!-- Generated from the command list. To update: UPDATE_DOCS=1 cargo test reference -->
";

fn page() -> String {
    let mut page = INTRODUCTION.to_owned();
    for (_, heading, files) in GROUPS {
        write!(
            page,
            "\n## {heading}\n\n| Command | What it does |\n|---|---|\n"
        )
        .unwrap();
        for command in files.iter().copied().flatten() {
            let usage = usage(command).replace('|', "\\|");
            writeln!(page, "| `{usage}` | {} |", command.summary).unwrap();
        }
    }
    page
}

#[test]
fn the_reference_page_matches_the_command_list() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/commands.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, page()).unwrap();
    }
    let written = std::fs::read_to_string(path).unwrap().replace("\r\n", "\n");
    assert!(written == page(), "run: UPDATE_DOCS=1 cargo test reference");
}
