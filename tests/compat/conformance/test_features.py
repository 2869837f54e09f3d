"""What each package offers, when nothing goes wrong."""

import os
import re
import socket
import threading
import time

import pytest

from harness import PATIENCE, wait_until

from .deployment import RIVAL
from .driver import LONG


def test_a_mutex_is_granted_checked_and_released(client, direct, name):
    lease = client.lock(name)
    assert direct("LOCK.CHECK", name, lease.owner)[0] == lease.token
    assert lease.held() and lease.check()
    assert client.request(name).error() == "not_acquired"
    lease.release()
    assert direct.holders(name) == []
    assert not lease.held()
    assert client.lock(name).token > lease.token
    assert lease.losses() == 0


def test_each_holding_has_a_new_owner_that_names_host_and_process(client, name):
    first = client.lock(name)
    first.release()
    owners = {first.owner, client.lock(name).owner}
    assert len(owners) == 2
    for owner in owners:
        host, pid = re.fullmatch(r"(.+):(\d+):[0-9a-f]{32}", owner).groups()
        assert host == socket.gethostname()
        assert os.getpgid(int(pid)) == client.process.pid


def test_later_calls_carry_the_token(client, proxy, name):
    lease = client.lock(name, ttl=4000)
    wait_until(lambda: proxy.sent("LOCK.RENEW", name), "a renewal")
    assert lease.check()
    lease.release()
    for command in ["LOCK.RENEW", "LOCK.CHECK", "LOCK.RELEASE"]:
        sent = {(each.owner, each.option("TOKEN")) for each in proxy.sent(command, name)}
        assert sent == {(lease.owner, str(lease.token))}, command


def test_a_name_is_any_text(client, direct, name):
    name += " *é\r\n鍵:7"
    lease = client.lock(name)
    assert direct.holders(name) == [lease.owner]
    assert name in client.ask("list")


@pytest.mark.only_on("server")
def test_bad_input_is_refused_before_it_is_sent(client, proxy, name):
    assert client.request(name, ttl=0).error() == "invalid"
    assert client.request().error() == "invalid"
    assert not proxy.sent("LOCK.ACQUIRE", name)


def test_readers_share_and_keep_a_writer_out(client, name):
    readers = [client.lock(name, shared=True) for _ in range(2)]
    writer = client.request(name, wait=LONG)
    readers[0].release()
    assert readers[1].check() and writer.pending
    readers[1].release()
    assert writer.lease().token > readers[1].token
    assert client.request(name, shared=True).error() == "not_acquired"


def test_ranges_conflict_only_where_they_overlap(client, name):
    client.lock(name, range=[-5, 10])
    client.lock(name, range=[10, 20], shared=True)
    client.lock(name, range=[15, 30], shared=True)
    assert client.request(name, range=[9, 10]).error() == "not_acquired"
    assert client.request(name, range=[29, 31]).error() == "not_acquired"


def test_several_names_are_taken_renewed_and_released_together(client, direct, name):
    other = name + ":other"
    direct.occupy(other)
    assert client.request(name, other).error() == "not_acquired"
    assert direct.holders(name) == []
    direct.vacate(other)
    lease = client.lock(name, other, ttl=4000)
    direct.await_age(other, 4000)
    assert direct.holders(name) == direct.holders(other) == [lease.owner]
    lease.release()
    assert direct("EXISTS", name, other) == 0


def test_a_semaphore_counts_units(client, name):
    def take(units, **options):
        return client.send("semaphore", name=name, limit=3, units=units, ttl=LONG, **options)

    two, one = take(2).lease(), take(1).lease()
    assert take(1).error() == "not_acquired"
    waiting = take(2, wait=LONG)
    two.release()
    assert waiting.lease().check() and one.check()


def test_a_rate_limit_frees_its_places_only_with_time(client, name):
    def turn(name, per, **options):
        return client.send("rate_limit", name=name, limit=2, per=per, **options)

    assert [turn(name, LONG).ok() for _ in range(2)] == [None, None]
    assert turn(name, LONG).error() == "not_acquired"
    began = time.monotonic()
    for _ in range(5):
        turn(name + ":fast", 300, wait=LONG).ok()
    assert time.monotonic() - began >= 0.6


def test_stock_is_reserved_resized_and_sold(client, name):
    def reserve(units):
        return client.send("reserve", name=name, units=units, ttl=LONG)

    assert client.ask("stock", name=name) is None
    client.ask("stock", name=name, set=4)
    client.ask("stock", name=name, add=1)
    cart, abandoned = reserve(2).lease(), reserve(1).lease()
    assert reserve(3).error() == "not_acquired"
    assert cart.send("resize", units=5).error() == "no_room"
    cart.send("resize", units=3).ok()
    assert client.ask("stock", name=name) == {"stock": 5, "available": 1}
    abandoned.release()
    assert cart.send("commit").ok() == str(cart.token)
    assert client.ask("stock", name=name) == {"stock": 2, "available": 2}


@pytest.mark.only_on("server")
def test_a_reservation_does_not_renew_itself(client, direct, name):
    client.ask("stock", name=name, set=1)
    cart = client.send("reserve", name=name, units=1, ttl=1500).lease()
    wait_until(lambda: not direct.holders(name), "the reservation to lapse", interval=0.1)
    assert cart.send("commit").error() == "lost"
    assert direct("LOCK.STOCK", name) == [1, 1]


def test_one_renewal_keeps_a_sessions_leases(client, proxy, direct, name):
    session = client.send("session", ttl=4000).lease()
    lock = client.lock(name, ttl=4000, session=session.id)
    place = {"name": name + ":pool", "limit": 2, "units": 1, "ttl": 4000}
    permit = client.send("semaphore", **place, session=session.id).lease()
    assert direct.info(name)[b"holders"][0][b"session_token"] == session.token
    direct.await_age(place["name"], 4000)
    assert lock.check() and permit.check()
    assert not proxy.sent("LOCK.RENEW", name)
    session.release()
    assert direct("EXISTS", name, place["name"]) == 0
    assert not lock.held() and not permit.held()


def test_leases_are_lost_with_their_session(client, direct, name):
    opened = client.send("session", ttl=LONG)
    session, busy = opened.lease(), name + ":busy"
    lock = client.lock(name, session=session.id)
    direct.occupy(busy)
    waiting = client.request(busy, wait=LONG, session=session.id)
    direct.await_waiters(busy)
    assert direct("LOCK.BREAK", opened.ok()["name"], session.token) == 1
    session.await_loss()
    lock.await_loss()
    assert waiting.error() == "session_ended"
    assert client.request(name, session=session.id).error() == "session_ended"
    assert (session.losses(), lock.losses(), lock.held()) == (1, 1, False)


def test_an_observer_follows_an_election(client, direct, name):
    def campaign(value):
        return client.send("campaign", name=name, value=value, ttl=LONG, wait=LONG)

    def expect(token, value):
        expected.append((token and str(token), value))
        wait_until(lambda: len(observer.events("leader")) >= len(expected), "the change")
        assert [(each["token"], each["value"]) for each in observer.events("leader")] == expected

    expected, observer = [], client.send("observe", name=name)
    expect(None, None)
    first = campaign("web 1").lease()
    assert first.owner.endswith(" web 1")
    expect(first.token, "web 1")
    second = campaign("web 2")
    direct.await_waiters(name)
    first.release()
    expect(second.lease().token, "web 2")
    second.lease().release()
    expect(None, None)


def test_reentry_gives_the_same_token_and_the_last_exit_releases(client, direct, name):
    seen = client.ask("reenter", name=name, ttl=LONG)
    assert seen["inner"] == seen["outer"] and seen["held_between"]
    assert direct.holders(name) == []
    client.lock(name)
    assert client.send("reenter", name=name, ttl=LONG).error() == "not_acquired"


def test_reports_show_holders_waiters_and_breaks(client, direct, name):
    token = direct.occupy(name)
    waiting = client.request(name, wait=LONG)
    waiters = direct.await_waiters(name)
    assert client.ask("info", name=name) == {"holders": [RIVAL], "waiters": waiters}
    assert name in client.ask("list")
    wait_until(lambda: name in client.ask("blocked"), "the name to be blocked", interval=0.1)
    assert client.ask("break", name=name, token=str(token + 1)) is False
    assert client.ask("break", name=name, token=str(token)) is True
    assert [waiting.lease().owner] == waiters
    assert name in client.ask("history")


def test_a_listing_follows_the_cursor_to_its_end(client, direct, name):
    names = [f"{name}:{number}" for number in range(1200)]
    direct("MSET", *(word for each in names for word in (each, RIVAL)))
    listed = client.ask("list")
    direct("DEL", *names)
    assert set(listed) >= set(names)


def test_a_deadlock_is_reported(client, connect, direct, name):
    ann, bob = f"ann-{name}", f"bob-{name}"
    for owner in (ann, bob):
        direct("LOCK.ACQUIRE", f"{name}:{owner}", owner, LONG)
    connect().queue_for(f"{name}:{ann}", bob)
    connect().queue_for(f"{name}:{bob}", ann)
    cycles = wait_until(lambda: client.ask("deadlocks"), "the cycle")
    assert [sorted(cycle) for cycle in cycles] == [[ann, bob]]


def test_a_wait_that_would_close_a_cycle_is_refused(client, proxy, connect, direct, name):
    """The request is held back until its owner has a name that the rival waits for."""
    staged, other = threading.Event(), name + ":other"
    direct.occupy(name)
    trap = proxy.trap("LOCK.ACQUIRE", name, lambda _: staged.wait(PATIENCE), every_time=True)
    request = client.request(name, wait=LONG, no_deadlock=True)
    direct("LOCK.ACQUIRE", other, trap.await_catch().owner, LONG)
    connect().queue_for(other)
    direct.await_waiters(other)
    staged.set()
    assert request.error() == "deadlock"
