"""Real clients compete for a lock while members die, freeze and restart."""

import pytest

from .group import NAMES, Group, member_flags


@pytest.fixture
def group(servers, tmp_path):
    peers = [f"127.0.0.1:{servers.free_port()}" for _ in NAMES]
    sentinels = [servers.free_port() for _ in NAMES]
    members = [
        servers.leasehold(*flags, f"--sentinel-port={port}")
        for flags, port in zip(member_flags(tmp_path, peers), sentinels, strict=True)
    ]
    group = Group(servers, tmp_path, members)
    addresses = [f"127.0.0.1:{member.port}" for member in members]
    group.start_workers(addresses, [f"127.0.0.1:{port}" for port in sentinels])
    return group


def test_the_leader_is_killed(group):
    for _ in range(2):
        leader = group.leader()
        leader.kill()
        group.await_progress()
        leader.start()
    group.check()


def test_the_leader_is_frozen_and_wakes(group):
    leader = group.leader()
    leader.pause()
    group.await_progress()
    leader.resume()
    group.check()


def test_all_members_are_killed_at_once(group):
    for member in group.members:
        member.kill()
    for member in group.members:
        member.start()
    group.check()


def test_a_rolling_restart(group):
    for member in group.members:
        assert member.terminate() == 0
        member.start()
        group.insist(member, "PING")
        group.await_progress()
    group.check()
    assert any("handed the group over" in member.log() for member in group.members)
