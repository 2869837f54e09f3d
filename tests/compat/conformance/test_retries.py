"""A request whose outcome is unknown is sent again, with the same owner."""

import pytest

from harness import wait_until

from .driver import LONG
from .proxy import drop_reply, drop_request, swallow_reply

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
