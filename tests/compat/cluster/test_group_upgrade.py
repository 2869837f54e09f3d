"""A group of the first release, built from Git history, becomes one of today's."""

import os
import time

import pytest

from harness import wait_until

from .group import Group, await_ready, cluster_tool, refusal_to_start, start_members
from .load import Load

# The first test may have to build the release.
pytestmark = pytest.mark.timeout(1500)


@pytest.fixture
def group(servers, tmp_path, first_release):
    return Group(servers, tmp_path, start_members(servers, tmp_path, program=first_release))


def restart_as(member, program):
    assert member.terminate() == 0
    member.program = program
    member.start()
    await_ready(member)


def upgrade(member):
    restart_as(member, os.environ["LEASEHOLD_BIN"])


def make_leader(group, chosen):
    """Leaves it with the longest log of the two members that run."""
    for _ in range(5):
        group.await_whole()
        if (leader := group.leader()) is chosen:
            return
        (third,) = group.others(leader, chosen)
        third.kill()
        group.insist(chosen, "INCR", "ahead")
        leader.kill()
        third.start()
        group.leader(among=[chosen, third])
        leader.start()
    pytest.fail("it never stayed the leader")


def test_members_upgrade_one_at_a_time_and_either_version_leads(group):
    first, second, last = group.members
    with Load(group.members) as load:
        load.await_progress()
        upgrade(first)
        for leader in (second, first):
            make_leader(group, leader)
            load.await_progress()

        # It hands over to a member of the first release.
        upgrade(first)
        load.await_progress()

        upgrade(second)
        for leader in (second, last):
            make_leader(group, leader)
            load.await_progress()

        upgrade(last)
    group.check_kept()


def version(group):
    return group.insist(group.leader(), "INFO", "cluster")["cluster_version"]


def test_a_member_can_go_back_until_the_last_one_is_upgraded(group, first_release):
    first, second, last = group.members
    with Load(group.members) as load:
        upgrade(first)
        upgrade(second)
        make_leader(group, first)
        load.await_progress()

        # A member that is down counts too.
        last.kill()
        time.sleep(2)
        assert group.insist(first, "INFO", "cluster")["cluster_version"] == 1
        last.start()

        restart_as(first, first_release)
        restart_as(second, first_release)
    group.check_kept()


def test_an_upgraded_group_shuts_out_the_first_release(servers, group, first_release):
    for member in group.members:
        upgrade(member)
    wait_until(lambda: version(group) == 2, "version 2")

    entry = f"d=127.0.0.1:{servers.free_port()}"
    flags = ["--node=d", f"--cluster={entry}", f"--cluster-secret-file={group.home / 'secret'}"]
    servers.leasehold(*flags, program=first_release)
    done = cluster_tool(group.leader(), "add", entry)
    assert done.returncode != 0 and "version" in done.stderr, done
    report = group.insist(group.leader(), "INFO", "cluster")
    assert (report["cluster_voters"], report["cluster_learners"]) == (["a", "b", "c"], "")

    for member in group.members:
        group.await_whole()
        assert member.terminate() == 0
        member.program = first_release
        assert "has format 2" in refusal_to_start(member)
        member.program = os.environ["LEASEHOLD_BIN"]
        member.start()
        await_ready(member)
    assert version(group) == 2
    group.check_kept()


def test_a_lone_server_upgrades_and_then_shuts_out_the_first_release(servers, first_release):
    server = servers.leasehold("--http-port=0", program=first_release)
    token = server.connect()("LOCK.ACQUIRE", "kept", "test", 600_000)
    upgrade(server)
    call = server.connect()
    assert call("LOCK.CHECK", "kept", "test")[0] == token
    assert call("LOCK.ACQUIRE", "new", "test", 600_000) > token
    assert server.terminate() == 0
    server.program = first_release
    assert "has format 2" in refusal_to_start(server)
