"""A holder is told of a loss once, and before anybody else can hold the name."""

import signal
import time

import pytest

from harness import wait_until

from .deployment import RIVAL
from .driver import LONG
from .proxy import delay_reply, drop_request

TTL = 5000


def expect_told_once(lease):
    lease.await_loss()
    assert not lease.held()
    lease.send("check").answer()
    lease.send("release").answer()
    assert lease.losses() == 1


def time_of_grant(rival):
    assert isinstance(rival.read(), int)
    return time.monotonic()


def test_a_holder_that_is_cut_off_is_told_before_the_next_grant(client, proxy, direct, name):
    opened = client.send("session", ttl=TTL)
    session = opened.lease()
    tied = client.lock(name + ":tied", session=session.id)
    lease = client.lock(name, ttl=TTL)
    proxy.freeze()
    direct.queue_for(name + ":tied")
    assert time_of_grant(direct) > max(session.await_loss(), tied.await_loss())
    direct.queue_for(name)
    assert time_of_grant(direct) > lease.await_loss()
    proxy.thaw()
    for each in (lease, tied, session):
        expect_told_once(each)
    assert direct.holders(name) == [RIVAL]


@pytest.mark.only_on("server")
@pytest.mark.parametrize("command", ["LOCK.ACQUIRE", "LOCK.RENEW"])
def test_a_lease_counts_from_when_its_request_was_sent(client, proxy, direct, name, command):
    """The last reply is late by more than the margin, so counting from it would overlap."""
    slow = proxy.trap(command, name, delay_reply(0.15 * TTL / 1000))
    proxy.trap("LOCK.RENEW", name, drop_request, every_time=True)
    lease = client.lock(name, ttl=TTL)
    direct.queue_for(name)
    assert time_of_grant(direct) > lease.await_loss()
    # A client that had given up on the slow reply would pass for the wrong reason.
    assert lease.await_loss() > slow.await_catch().at + 0.75 * TTL / 1000


@pytest.mark.only_on("server")
def test_a_lease_that_waited_counts_from_its_renewal(client, proxy, direct, name):
    """The grant is heard of only when it has ended, and another holds the name."""
    direct.occupy(name)
    waiting = client.request(name, ttl=500, wait=4000)
    direct.await_waiters(name)
    proxy.freeze()
    direct.vacate(name)
    direct.queue_for(name)
    time_of_grant(direct)
    proxy.thaw()
    assert waiting.error() in ("not_acquired", "lost")


def test_a_paused_holder_knows_as_soon_as_it_wakes(client, proxy, direct, name):
    lease = client.lock(name, ttl=2000)
    client.signal(signal.SIGSTOP)
    try:
        direct.queue_for(name)
        assert direct.read() > lease.token
        proxy.freeze()
        first_look = lease.send("held")
    finally:
        client.signal(signal.SIGCONT)
    assert first_look.ok() is False
    lease.await_loss()
    proxy.thaw()
    expect_told_once(lease)
    assert direct.holders(name) == [RIVAL]


@pytest.mark.parametrize("ending", ["break", "delete"])
def test_an_ended_lease_is_heard_of_long_before_its_renewal(client, direct, name, ending):
    lease = client.lock(name)
    await_subscription(direct, 0, name, lease)
    command = ("LOCK.BREAK", name, lease.token) if ending == "break" else ("DEL", name)
    assert direct(*command) == 1
    expect_told_once(lease)


def test_notices_follow_the_database_of_the_url(start_client, own_proxy, direct, name):
    lease = start_client(own_proxy.urls(path="/3")).lock(name)
    assert direct.holders(name) == []
    direct("SELECT", 3)
    await_subscription(direct, 3, name, lease)
    assert direct("LOCK.BREAK", name, lease.token) == 1
    expect_told_once(lease)


def test_a_break_of_one_name_loses_a_lease_on_several(client, direct, name):
    lease = client.lock(name, name + ":other")
    assert direct("LOCK.BREAK", name + ":other", lease.token) == 1
    expect_told_once(lease)


def test_a_break_is_heard_of_though_its_notice_was_missed(client, proxy, direct, name):
    lease = client.lock(name)
    await_subscription(direct, 0, name, lease)
    proxy.freeze()
    assert direct("LOCK.BREAK", name, lease.token) == 1
    proxy.cut()
    proxy.thaw()
    expect_told_once(lease)


@pytest.mark.only_on("server")
def test_a_break_in_a_session_is_found_while_notices_stay_cut_off(client, proxy, direct, name):
    session = client.send("session", ttl=4000).lease()
    lease = client.lock(name, session=session.id)
    channel = await_subscription(direct, 0, name, lease)
    refusal = proxy.trap("SUBSCRIBE", channel, drop_request, every_time=True)
    proxy.cut()
    wait_until(lambda: len(refusal.caught) > 1, "the client to try again")
    assert direct("LOCK.BREAK", name, lease.token) == 1
    lease.await_loss()
    assert session.held()


def test_a_notice_is_only_a_hint(client, proxy, direct, name):
    lease = client.lock(name)
    channel = await_subscription(direct, 0, name, lease)
    direct("PUBLISH", channel, f"broken {lease.token}")
    time.sleep(0.3)
    assert lease.check() and lease.losses() == 0


def test_a_check_finds_a_loss_that_sends_no_notice(client, direct, name):
    lease = client.lock(name)
    direct("SET", name, "usurper")
    assert lease.check() is False
    expect_told_once(lease)
    assert direct("GET", name) == b"usurper"


@pytest.mark.only_on("server")
def test_a_renewal_finds_it_too(client, direct, name):
    lease = client.lock(name, ttl=3000)
    direct("SET", name, "usurper")
    expect_told_once(lease)


@pytest.mark.only_on("server")
def test_no_loss_is_told_after_a_release(client, proxy, name):
    lease = client.lock(name, ttl=1500)
    lease.release()
    renewals = len(proxy.sent("LOCK.RENEW", name))
    time.sleep(1.6)
    assert lease.losses() == 0
    assert len(proxy.sent("LOCK.RENEW", name)) <= renewals + 1


@pytest.mark.only_on("server")
def test_a_capped_lease_is_held_until_its_last_deadline(client, proxy, direct, name):
    assert client.request(name, ttl=TTL, max_hold=TTL - 1).error() in ("max_hold", "invalid")
    began = time.monotonic()
    lease = client.lock(name, ttl=TTL, max_hold=TTL)
    direct.queue_for(name)
    assert time_of_grant(direct) > lease.await_loss() > began + 0.75 * TTL / 1000
    assert proxy.sent("LOCK.RENEW", name)
    expect_told_once(lease)


def test_a_capped_lease_can_be_waited_for(client, direct, name):
    """The renewal that follows the wait is refused, and the lease is held even so."""
    direct.occupy(name)
    waiting = client.request(name, ttl=60_000, max_hold=60_000, wait=60_000)
    direct.await_waiters(name)
    direct.vacate(name)
    assert waiting.lease().held() and waiting.lease().check()


@pytest.mark.only_on("server")
def test_a_capped_lease_that_waited_outlasts_its_sessions_ttl(client, direct, name):
    """The server shows it with the session's deadline, which moves."""
    session = client.send("session", ttl=4000).lease()
    direct.occupy(name)
    waiting = client.request(name, ttl=20_000, max_hold=20_000, wait=LONG, session=session.id)
    direct.await_waiters(name)
    direct.vacate(name)
    lease = waiting.lease()
    direct.await_age(name, 4000)
    assert lease.held() and lease.losses() == 0


def await_subscription(direct, db, name, lease):
    channel = f"__holder@{db}__:{name}:{lease.token}"
    wait_until(lambda: direct("PUBSUB", "CHANNELS", channel), f"a subscriber to {channel}")
    return channel
