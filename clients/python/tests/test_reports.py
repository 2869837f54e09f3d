"""Reports are typed, and have their times in seconds."""

import dataclasses
import socket

import pytest

from harness import wait_until
from leasehold import reports


def test_info_describes_holders_and_waiters(client, server, name):
    with client.lock(name, ttl=600, shared=True, range=(-5, 9), max_hold=900) as lease:
        waiter = server.connect()
        waiter.send("LOCK.ACQUIRE", name, "bob", 1500, "WAIT", 60_000)
        info = wait_until(lambda: (it := client.info(name)).waiters and it, "the waiter")
        [blocked] = wait_until(lambda: client.blocked(name), "the name to count as blocked")
    [holder], [bob] = info.holders, info.waiters
    assert (holder.owner, holder.token, holder.session) == (lease.owner, lease.token, None)
    assert (holder.kind, holder.range, holder.max_hold) == ("shared", (-5, 9), 900)
    assert holder.left == pytest.approx(600, abs=60)
    assert (bob.owner, bob.ttl, bob.user) == ("bob", 1.5, "default")
    assert (blocked.db, blocked.owner, blocked.waiter_count) == (0, lease.owner, 1)


def test_a_key_with_no_ttl_has_no_time_left(client, server, name):
    server.connect()("SET", name, "by hand")
    assert client.info(name).holders[0].left is None
    assert next(client.observe(name)).value is None


def test_a_space_in_the_hosts_name_does_not_hide_a_leaders_value(client, name, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "web 1")
    with client.campaign(name, value="10.0.0.7:80"):
        assert next(client.observe(name)).value == "10.0.0.7:80"


def test_history_tells_why_a_lease_was_broken(client, name):
    lease = client.lock(name).acquire()
    assert [it.name for it in client.list(owner=lease.owner)] == [name]
    assert client.break_lease(name, lease.token, "it hangs")
    [past] = client.history(name, only="breaks")
    assert (past.event, past.token, past.reason) == ("broken", lease.token, "it hangs")
    assert client.history(name, only="expiries") == []


def test_a_report_has_every_field_of_the_servers(client, server, name):
    def expect_fields(report, reply):
        sent = {key.decode().removesuffix("_ms") for key in reply}
        assert sent == {field.name for field in dataclasses.fields(report)}

    with client.session() as session, client.lock(name, session=session):
        call = server.connect(3)
        expect_fields(reports.Info, call("LOCK.INFO", session.name))
        expect_fields(reports.Holder, call("LOCK.INFO", name)[b"holders"][0])
