"""A group of the first release, built from Git history, becomes one of today's."""

import os

import pytest

from .group import Group, await_ready, start_members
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
