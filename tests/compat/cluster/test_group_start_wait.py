"""A new group waits for as long as the most careful of its founders asked."""

import time

import pytest

from harness import Connection, wait_until

from .group import NAMES, cluster_tool, member_flags


def answer(member):
    """To a write, once there is a leader."""
    try:
        with Connection(member.port) as call:
            reply = str(call("SET", "job", "me"))
    except ConnectionError:
        return None
    return None if "CLUSTERDOWN" in reply else reply


@pytest.mark.parametrize("waits", ["0 1h 200ms", "200ms 0 1h", "1h 200ms 0"])
def test_the_longest_wait_of_the_founders_holds(servers, tmp_path, waits):
    flags = member_flags(tmp_path, [f"127.0.0.1:{servers.free_port()}" for _ in NAMES])
    members = [
        servers.leasehold(*own, f"--start-wait={wait}")
        for own, wait in zip(flags, waits.split(), strict=True)
    ]
    done = cluster_tool(members[0], "init")
    assert done.returncode == 0, done.stderr
    time.sleep(1)
    for member in members:
        assert "LOADING" in wait_until(lambda member=member: answer(member), "a leader")
