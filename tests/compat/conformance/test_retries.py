"""A request whose outcome is unknown is sent again, with the same owner."""

import threading

import pytest

from harness import wait_until

from .deployment import RIVAL
from .driver import LONG
from .proxy import delay_request, drop_reply, drop_request, swallow_reply

each_loss = pytest.mark.parametrize("fault", [drop_request, drop_reply, swallow_reply])


def expect_repeat(proxy, command, name, owner):
    owners = [request.owner for request in proxy.sent(command, name)]
    assert len(owners) >= 2 and set(owners) == {owner}


@each_loss
def test_a_lost_acquire_is_repeated(client, proxy, direct, name, fault):
    proxy.trap("LOCK.ACQUIRE", name, fault)
    lease = client.lock(name)
    expect_repeat(proxy, "LOCK.ACQUIRE", name, lease.owner)
    assert direct("LOCK.CHECK", name, lease.owner)[0] == lease.token


def test_a_grant_lost_after_a_wait_is_found_again(client, proxy, direct, name):
    direct.occupy(name)
    waiting = client.request(name, wait=LONG)
    [owner] = direct.await_waiters(name)
    proxy.freeze()
    direct.vacate(name)
    token = direct.info(name)[b"token"]
    proxy.cut()
    proxy.thaw()
    assert (waiting.lease().owner, waiting.lease().token) == (owner, token)


@pytest.mark.parametrize("fault", [drop_request, swallow_reply])
def test_a_lost_renewal_costs_no_lease(client, proxy, direct, name, fault):
    lease = client.lock(name, ttl=5000)
    proxy.trap("LOCK.RENEW", name, fault)
    direct.await_age(name, 5000)
    expect_repeat(proxy, "LOCK.RENEW", name, lease.owner)
    assert lease.held() and lease.losses() == 0


@pytest.mark.parametrize("fault", [drop_request, drop_reply])
def test_a_lost_release_is_repeated(client, proxy, direct, name, fault):
    lease = client.lock(name)
    proxy.trap("LOCK.RELEASE", name, fault)
    lease.release()
    expect_repeat(proxy, "LOCK.RELEASE", name, lease.owner)
    assert direct.holders(name) == []
    assert lease.losses() == 0


@each_loss
def test_a_lost_commit_sells_once(client, proxy, direct, name, fault):
    direct("LOCK.STOCK", name, "SET", 5)
    cart = client.send("reserve", name=name, units=2, ttl=LONG).lease()
    proxy.trap("LOCK.COMMIT", name, fault)
    assert cart.send("commit").ok() == str(cart.token)
    expect_repeat(proxy, "LOCK.COMMIT", name, cart.owner)
    assert {each.option("TOKEN") for each in proxy.sent("LOCK.COMMIT", name)} == {str(cart.token)}
    assert direct("LOCK.STOCK", name) == [3, 3]


@pytest.mark.parametrize(("late", "last"), [(4, 1), (1, 4)])
def test_a_late_resize_does_not_change_what_is_sold(client, proxy, direct, name, late, last):
    direct("LOCK.STOCK", name, "SET", 5)
    cart = client.send("reserve", name=name, units=2, ttl=LONG).lease()
    arrival = threading.Event()
    proxy.trap("LOCK.RENEW", name, delay_request(arrival))
    cart.send("resize", units=late).ok()
    cart.send("resize", units=last).ok()
    arrival.set()
    wait_until(lambda: direct("LOCK.STOCK", name) == [5, 5 - late], "the late resize")
    assert cart.send("commit").ok() == str(cart.token)
    assert direct("LOCK.STOCK", name) == [5 - last, 5 - last]


@pytest.fixture
def shrunken_cart(client, direct, name):
    """A late resize has left it one of its four units, and a rival has reserved the rest."""
    direct("LOCK.STOCK", name, "SET", 4)
    cart = client.send("reserve", name=name, units=4, ttl=LONG).lease()
    direct("LOCK.RENEW", name, cart.owner, LONG, "UNITS", 1)
    direct("LOCK.ACQUIRE", name, RIVAL, LONG, "UNITS", 3)
    return cart


@pytest.mark.only_on("server")
def test_a_commit_that_cannot_sell_all_its_units_sells_none(shrunken_cart, direct, name):
    assert shrunken_cart.send("commit").error() == "no_room"
    shrunken_cart.release()
    assert direct("LOCK.STOCK", name) == [4, 1]


@pytest.mark.only_on("server")
def test_a_refused_commit_is_unknown_while_a_copy_is_under_way(shrunken_cart, proxy, direct, name):
    arrival = threading.Event()
    proxy.trap("LOCK.COMMIT", name, delay_request(arrival))
    assert shrunken_cart.send("commit").error() == "unavailable"
    direct.vacate(name)
    arrival.set()
    wait_until(lambda: direct("LOCK.STOCK", name) == [0, 0], "the late sale")
    assert shrunken_cart.send("commit").ok() == str(shrunken_cart.token)


def test_a_lost_turn_at_a_rate_limit_takes_one_place(client, proxy, direct, name):
    proxy.trap("LOCK.ACQUIRE", name, drop_reply)
    client.ask("rate_limit", name=name, limit=5, per=LONG)
    [owner] = direct.holders(name)
    expect_repeat(proxy, "LOCK.ACQUIRE", name, owner)


def test_adding_to_a_stock_is_never_repeated(client, proxy, direct, name):
    client.ask("stock", name=name, set=5)
    proxy.trap("LOCK.STOCK", name, drop_reply)
    assert client.send("stock", name=name, add=1).error() == "unavailable"
    assert direct("LOCK.STOCK", name) == [6, 6]


@pytest.mark.only_on("server")
def test_an_acquire_that_is_never_answered_leaves_nothing_held(client, proxy, direct, name):
    proxy.trap("LOCK.ACQUIRE", name, drop_reply, every_time=True)
    request = client.request(name)
    wait_until(lambda: direct.holders(name), "the grant")
    assert request.error() == "unavailable"
    wait_until(lambda: not direct.holders(name), "the unheard grant to be released")
