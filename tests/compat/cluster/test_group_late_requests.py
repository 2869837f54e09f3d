"""A client that gave up on a frozen member has retried elsewhere, so its request must not run."""

import socket
import time
from contextlib import contextmanager

import pytest

from harness import PATIENCE, Connection

# Longer than a client's usual timeout, and than a woken member takes to pass a request on.
A_WHILE = 2


@pytest.fixture(params=["follower", "leader"])
def frozen(request, group):
    return getattr(group, request.param)()


@contextmanager
def abandoned(group, frozen, *command):
    """The command lies unread, on an old connection and on a new one, until the block ends."""
    with Connection(frozen.port) as old:
        assert old("EXISTS", "kept") == 1
        frozen.pause()
        time.sleep(0.2)
        with Connection(frozen.port) as new:
            old.send(*command)
            new.send(*command)
            time.sleep(A_WHILE)
    yield group.leader(among=group.others(frozen))
    frozen.resume()
    group.await_whole()
    time.sleep(A_WHILE)


def test_a_late_release_does_not_end_the_next_lease(group, frozen):
    acquire = ("LOCK.ACQUIRE", "report", "w1", 600_000)
    group.insist(frozen, *acquire)
    with abandoned(group, frozen, "LOCK.RELEASE", "report", "w1") as leader:
        assert group.call(leader, "LOCK.RELEASE", "report", "w1") == 1
        token = group.insist(leader, *acquire)
    assert (group.call(leader, "LOCK.CHECK", "report", "w1") or [None])[0] == token


def test_a_late_reservation_does_not_sell_twice(group, frozen):
    reserve = ("LOCK.ACQUIRE", "seats", "cart-7", 60_000, "UNITS", 2)
    group.insist(frozen, "LOCK.STOCK", "seats", "SET", 10)
    with abandoned(group, frozen, *reserve) as leader:
        token = group.insist(leader, *reserve)
        assert group.insist(leader, "LOCK.COMMIT", "seats", "cart-7") == token
    assert group.insist(leader, "LOCK.COMMIT", "seats", "cart-7") == token
    assert group.insist(leader, "LOCK.STOCK", "seats") == [8, 8]


def test_a_healthy_member_answers_a_client_that_has_closed_its_side(group):
    """As `printf ... | nc` does. Having been frozen earlier does not count against a member."""
    follower = group.follower()
    follower.pause()
    time.sleep(A_WHILE)
    follower.resume()
    group.await_whole()
    time.sleep(A_WHILE)
    for count, member in enumerate(group.members * 3, 1):
        with socket.create_connection((member.host, member.port), PATIENCE) as client:
            client.sendall(b"INCR count\r\nECHO end\r\n")
            client.shutdown(socket.SHUT_WR)
            assert client.makefile("rb").read() == b":%d\r\n$3\r\nend\r\n" % count
