"""The lease objects for Python and for Node behave alike."""

from functools import partial

import pytest

from harness import wait_until


@pytest.fixture(params=["lease.py", "lease.ts"])
def lease(request, recipe):
    """Call it with a TTL and a wait."""
    return partial(recipe, request.param, "job")


def test_it_is_granted_checked_and_released(lease, call, lock_info):
    holder = lease(60, 0)
    assert holder.read_token("granted") == lock_info("job")[b"token"]
    assert holder.ask() == "held"
    assert lease(60, 0).read() == "refused"
    assert holder.finish() == 0
    assert holder.read() is None
    assert call("EXISTS", "job") == 0


def test_it_renews_past_its_ttl_and_through_a_restart(lease, server, lock_info):
    holder = lease(5, 0)
    token = holder.read_token("granted")
    server.restart()
    watcher = server.connect(3)
    wait_until(lambda: watcher("LOCK.INFO", "job")[b"age_ms"] > 5500, "more than one TTL")
    assert holder.ask() == "held"
    assert lock_info("job")[b"token"] == token


def test_a_wait_outlasts_the_ttl_and_the_socket_timeout(lease, call, server):
    first = call("LOCK.ACQUIRE", "job", "first", 60_000)
    waiter = lease(2, 60)
    watcher = server.connect(3)

    def has_waited():
        return any(w[b"waited_ms"] > 2500 for w in watcher("LOCK.INFO", "job")[b"waiters"])

    wait_until(has_waited, "a long wait")
    call("LOCK.RELEASE", "job", "first")
    assert waiter.read_token("granted") > first
    assert waiter.ask() == "held"


def test_a_silent_server_makes_the_outcome_unknown(lease, server):
    server.pause()
    assert lease(60, 0).read() == "unknown"


def test_a_server_that_falls_silent_during_the_wait_does_too(lease, server, call):
    call("LOCK.ACQUIRE", "job", "first", 60_000)
    watcher = server.connect(3)
    waiter = lease(60, 3)
    wait_until(lambda: watcher("LOCK.INFO", "job")[b"waiters"], "the waiter")
    server.pause()
    assert waiter.read() == "unknown"


def test_the_local_deadline_reports_the_loss(lease, server):
    holder = lease(2, 0)
    holder.read_token("granted")
    server.pause()
    assert holder.read() == "lost"
    assert holder.ask() == "not held"


@pytest.mark.parametrize("noticed_by", ["check", "renewal"])
def test_a_broken_lease_is_reported_once(lease, call, noticed_by):
    holder = lease(600 if noticed_by == "check" else 5, 0)
    assert call("LOCK.BREAK", "job", holder.read_token("granted")) == 1
    if noticed_by == "check":
        holder.type()
    assert holder.read() == "lost"
    assert holder.finish() == 0
    assert "lost" not in list(iter(holder.read, None))


def test_a_capped_lease_is_held_until_its_last_deadline(lease, server):
    holder = lease(4, 0, 4)
    holder.read_token("granted")
    watcher = server.connect(3)
    wait_until(lambda: watcher("PTTL", "job") < 2900, "a refused renewal")
    assert holder.ask() == "held"
    assert holder.read() == "lost"
    assert "errorstat_MAXHOLD" in str(watcher("INFO", "errorstats"))
