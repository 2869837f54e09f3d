"""A group's version rises only when every member speaks it, and then shuts old releases out."""

import os
import shutil

import pytest

from harness import wait_until

from .group import Group, await_ready, cluster_tool, refusal_to_start, start_members

# The first test may have to build the release.
pytestmark = pytest.mark.timeout(1500)


def restart_as(member, program):
    assert member.terminate() == 0
    member.program = program
    member.start()
    await_ready(member)


def stored_format(member):
    return (member.dir / "member-state").read_bytes()[12]


def test_an_upgrade_can_be_undone_until_the_last_member_has_it(servers, tmp_path, first_release):
    current = os.environ["LEASEHOLD_BIN"]
    group = Group(servers, tmp_path, start_members(servers, tmp_path, program=first_release))
    first, second, last = group.members

    def version(member):
        return group.insist(member, "INFO", "cluster")["cluster_version"]

    restart_as(first, current)
    restart_as(second, current)
    # A member that is down counts too.
    assert last.terminate() == 0
    for _ in range(20):
        group.insist(first, "INCR", "writes")
    assert (version(first), stored_format(first), stored_format(second)) == (1, 1, 1)
    last.start()
    await_ready(last)
    restart_as(second, first_release)
    group.check_kept()

    restart_as(second, current)
    restart_as(last, current)
    wait_until(lambda: version(first) == 2, "version 2")
    wait_until(lambda: {*map(stored_format, group.members)} == {2}, "format 2")
    group.check_kept()

    assert last.terminate() == 0
    last.program = first_release
    assert "member-state has format 2" in refusal_to_start(last)
    shutil.rmtree(last.dir)
    last.start()
    group.leader(among=[first, second])
    peers = next(flag for flag in last.flags if flag.startswith("--cluster="))
    refused = cluster_tool(first, "add", peers.rsplit(",", 1)[1])
    assert refused.returncode != 0
    assert "the group has version 2, and c speaks only versions 1 to 1" in refused.stderr


def test_the_first_release_refuses_a_lone_directory_by_its_format(servers, first_release):
    server = servers.leasehold(program=first_release)
    assert server.terminate() == 0
    server.program = os.environ["LEASEHOLD_BIN"]
    server.start()
    server.kill()
    server.program = first_release
    assert "has format 2" in refusal_to_start(server)
