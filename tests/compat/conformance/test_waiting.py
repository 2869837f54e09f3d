"""Waits: their length, their place in the queue, and giving them up."""

import time
from functools import partial

import pytest

from harness import wait_until

from .deployment import RIVAL
from .driver import LONG
from .proxy import delay_hang_up, swallow_reply


def test_a_wait_runs_out(client, direct, name):
    direct.occupy(name)
    began = time.monotonic()
    assert client.request(name, wait=500).error() == "not_acquired"
    assert time.monotonic() - began >= 0.49
    assert direct.waiters(name) == []


def test_waits_hold_up_no_renewal_and_may_outlast_their_ttl(client, direct, name):
    busy = name + ":busy"
    direct.occupy(busy)
    lease = client.lock(name, ttl=5000)
    waits = [client.request(busy, ttl=5000, wait=LONG, shared=True) for _ in range(8)]
    direct.await_waiters(busy, 8)
    direct.await_age(name, direct.info(name)[b"age_ms"] + 5000)
    assert lease.held() and lease.losses() == 0
    direct.vacate(busy)
    assert all(wait.lease().held() for wait in waits)


def test_a_wait_outlasts_an_idle_timeout_and_keeps_its_place(client, proxy, connect, direct, name):
    direct.occupy(name)
    waiting = client.request(name, wait=LONG)
    [owner] = direct.await_waiters(name)
    connect().queue_for(name, "later")
    direct.await_waiters(name, 2)
    proxy.idle_timeout = 2
    await_repeats(proxy, name, 2)
    proxy.idle_timeout = None
    assert direct.await_waiters(name, 2) == [owner, "later"]
    direct.vacate(name)
    assert waiting.lease().owner == owner


@pytest.mark.only_on("server")
def test_a_long_wait_is_sent_again_and_keeps_its_place(client, proxy, connect, direct, name):
    """Some proxies forget an idle connection and tell neither end."""
    direct.occupy(name)
    waiting = client.request(name, wait=LONG)
    [owner] = direct.await_waiters(name)
    connect().queue_for(name, "later")
    direct.await_waiters(name, 2)
    await_repeats(proxy, name, 1)
    time.sleep(1.5)  # The first request has ended by now.
    assert direct.await_waiters(name, 2) == [owner, "later"]
    direct.vacate(name)
    assert waiting.lease().owner == owner


def test_a_cancelled_wait_leaves_the_queue(client, direct, name):
    direct.occupy(name)
    waiting = client.request(name, wait=LONG)
    direct.await_waiters(name)
    waiting.cancel()
    assert waiting.error() == "cancelled"
    wait_until(lambda: not direct.waiters(name), "the queue to empty")
    direct.vacate(name)
    assert direct.holders(name) == []


def test_a_wait_cancelled_with_its_grant_under_way_leaves_nothing(client, proxy, direct, name):
    direct.occupy(name)
    waiting = client.request(name, wait=LONG)
    direct.await_waiters(name)
    proxy.freeze()
    direct.vacate(name)
    assert direct.holders(name) not in ([], [RIVAL])
    cancel = client.send("cancel", request=waiting.id)
    time.sleep(0.2)
    proxy.cut()
    proxy.thaw()
    cancel.ok()
    expect_nothing_held(waiting, direct, name)


def test_a_wait_cancelled_after_an_unheard_grant_leaves_nothing(client, proxy, direct, name):
    proxy.trap("LOCK.ACQUIRE", name, swallow_reply)
    waiting = client.request(name, wait=LONG)
    wait_until(lambda: direct.holders(name), "the grant")
    waiting.cancel()
    expect_nothing_held(waiting, direct, name)


def test_a_grant_made_before_the_server_hears_of_a_cancel_is_released(client, proxy, direct, name):
    """A release on another connection can overtake the closing of the one that waits."""
    direct.occupy(name)
    proxy.trap("LOCK.ACQUIRE", name, delay_hang_up(0.6), every_time=True)
    waiting = client.request(name, wait=LONG)
    direct.await_waiters(name)
    cancel = client.send("cancel", request=waiting.id)
    time.sleep(0.3)
    direct.vacate(name)
    cancel.ok()
    expect_nothing_held(waiting, direct, name)


def test_a_cancel_that_races_the_grant_leaves_nothing(client, direct, name):
    for head_start_ms in [-4, -2, -1, 0, 1, 2, 4]:
        contested = f"{name}:{head_start_ms}"
        direct.occupy(contested)
        waiting = client.request(contested, wait=LONG)
        direct.await_waiters(contested)
        steps = [
            partial(client.send, "cancel", request=waiting.id),
            partial(direct.send, "LOCK.RELEASE", contested, RIVAL),
        ]
        for step in steps if head_start_ms > 0 else reversed(steps):
            step()
            time.sleep(abs(head_start_ms) / 1000)
        assert direct.read() == 1
        expect_nothing_held(waiting, direct, contested)


def await_repeats(proxy, name, count):
    def waits():
        return sum(int(each.option("WAIT") or 0) > 0 for each in proxy.sent("LOCK.ACQUIRE", name))

    goal = waits() + count
    wait_until(lambda: waits() >= goal, "the wait to be sent again", interval=0.1)


def expect_nothing_held(cancelled, direct, name):
    if "ok" in cancelled.answer():
        cancelled.lease().release()
    else:
        assert cancelled.error() == "cancelled"
    wait_until(lambda: not direct.holders(name), "the abandoned grant to be released")
