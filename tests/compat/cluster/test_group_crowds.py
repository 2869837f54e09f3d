"""What a member's clients cost it, and that they cost the other members little."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from harness import Error, wait_until

from .group import Group, start_members


def served(member):
    """A new connection, unless it is refused."""
    call = member.connect()
    with suppress(ConnectionError):
        if call("EXISTS", "kept") == 1:
            return call
    call.close()
    return None


def descriptors(member):
    return len(os.listdir(f"/proc/{member.process.pid}/fd"))


def test_max_clients_counts_a_members_own_connections(servers, tmp_path):
    group = Group(servers, tmp_path, start_members(servers, tmp_path, "--max-clients=10"))
    # The test's earlier connections may take a moment to give up their seats.
    calls = [
        wait_until(lambda member=member: served(member), "a seat", timeout=10)
        for member in group.members * 10
    ]
    for member in group.members:
        assert member.connect().read() == Error("ERR max number of clients reached")
    assert [call("INCR", "count") for call in calls] == list(range(1, 31))


def test_a_forwarded_client_costs_one_descriptor_and_the_leader_none(group):
    clients, few = 200, 16
    leader, follower = group.leader(), group.follower()
    before = descriptors(leader), descriptors(follower)
    assert all(served(follower) for _ in range(clients))
    assert descriptors(leader) - before[0] < few
    assert descriptors(follower) - before[1] < clients + few


def flood(call, until):
    while time.monotonic() < until:
        call.socket.sendall(b"INCR flood\r\n" * 2000)
        assert all(isinstance(call.read(), int) for _ in range(2000))


def never_read(call, until):
    """Asks for far more than any buffer holds. The server may stop reading, or close it."""
    call.socket.settimeout(0.1)
    for _ in range(1000):
        if time.monotonic() < until:
            with suppress(OSError):
                call.socket.sendall(b"GET large\r\n" * 100)


@pytest.mark.parametrize("nuisance", [flood, never_read])
@pytest.mark.parametrize("role", ["follower", "leader"])
def test_a_nuisance_stops_nobody_and_causes_no_election(group, role, nuisance):
    member = getattr(group, role)()
    call, count = member.connect(), 0
    assert call("SET", "large", "x" * 50_000) == "OK"
    term = group.insist(member, "INFO", "cluster")["cluster_term"]
    until = time.monotonic() + 3
    with ThreadPoolExecutor() as pool:
        running = pool.submit(nuisance, member.connect(), until)
        while time.monotonic() < until:
            count += 1
            assert call("INCR", "count") == count
            time.sleep(0.02)
        running.result()
    assert {group.insist(each, "INFO", "cluster")["cluster_term"] for each in group.members} == {
        term
    }
