"""Deadlines, on a clock that the test moves while the timers stand still."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import leasehold
from conformance.proxy import Proxy, drop_reply
from harness import PATIENCE, wait_until
from leasehold import _clock

HOUR = 3600


@pytest.fixture
def proxy(server):
    with Proxy([server]) as proxy:
        yield proxy


@pytest.fixture
def proxied(proxy):
    with leasehold.Client.from_url(proxy.urls()) as client:
        yield client


def test_the_clock_includes_suspend(monkeypatch):
    assert sys.platform == "linux"
    monkeypatch.setattr(time, "clock_gettime", {time.CLOCK_BOOTTIME: 42.0}.get)
    assert _clock.now() == 42


def test_a_lease_is_lost_in_a_suspend_before_the_server_ends_it(client, rival, name, suspend):
    lease, told = client.lock(name, ttl=HOUR).acquire(), threading.Event()
    lease.on_lost(told.set)
    suspend(0.9 * HOUR)
    assert not lease.held
    assert told.wait(PATIENCE) and lease.wait_lost(0)
    # The rest of the TTL is the holder's time to stop.
    assert rival.info(name).token == lease.token
    lease.release()
    assert rival.info(name).holders == ()


def test_a_short_suspend_brings_the_renewal_forward(proxied, proxy, name, suspend):
    with proxied.lock(name, ttl=HOUR) as lease:
        suspend(HOUR / 2)
        wait_until(lambda: proxy.sent("LOCK.RENEW", name), "the renewal")
        assert lease.check()
        suspend(HOUR / 2)
        assert lease.held


def test_a_wait_counts_a_suspend(client, rival, name, suspend):
    with rival.lock(name, ttl=100 * HOUR), ThreadPoolExecutor() as pool:
        waiting = pool.submit(client.lock(name, wait=HOUR).acquire)
        wait_until(lambda: rival.info(name).waiters, "the wait")
        suspend(HOUR)
        assert isinstance(waiting.exception(PATIENCE), leasehold.NotAcquired)


def test_a_reservation_does_not_renew_itself(proxied, proxy, name, suspend):
    proxied.set_stock(name, 5)
    with proxied.reserve(name, 2, ttl=HOUR) as cart:
        suspend(HOUR / 2)
        assert not cart.wait_lost(0.3)
        suspend(HOUR / 2)
        assert cart.wait_lost(PATIENCE)
        with pytest.raises(leasehold.LeaseLost):
            cart.resize(3)
        assert cart.units == 2
    assert proxy.sent("LOCK.RENEW", name) == []
    assert proxied.stock(name).available == 5


def test_a_commit_is_not_repeated_after_its_receipt(proxy, name, suspend):
    with leasehold.Client.from_url(proxy.urls()) as client:
        client.set_stock(name, 5)
        cart = client.reserve(name, 2, ttl=HOUR).acquire()

        def lose_reply_and_time(link):
            drop_reply(link)
            suspend(60)

        proxy.trap("LOCK.COMMIT", name, lose_reply_and_time)
        # Without its stock, the server knows as little of the sale as after a minute.
        proxy.trap("LOCK.COMMIT", name, lambda _: server_forgets(proxy, name))
        with pytest.raises(leasehold.Unavailable, match="unknown"):
            cart.commit()


def server_forgets(proxy, name):
    proxy.links[0].member.connect()("DEL", name)


@pytest.mark.parametrize("rights", ["~* +@lock", "~* &* +@all -lock.check"])
def test_a_break_in_a_session_is_found_with_no_notice(servers, tmp_path, name, suspend, rights):
    (tmp_path / "users").write_text(f"user ann on >sesame {rights}\n")
    server = servers.leasehold("--users-file", tmp_path / "users", "--password=admin")
    client = leasehold.Client.from_url(server.url, username="ann", password="sesame")
    admin = leasehold.Client.from_url(server.url, password="admin")
    with client, admin, client.session(HOUR) as session:
        lease = client.lock(name, session=session).acquire()
        assert admin.break_lease(name, lease.token)
        suspend(HOUR / 2)
        assert lease.wait_lost(10) and session.held


def test_a_capped_lease_in_a_session_outlasts_the_sessions_ttl(client, name, suspend):
    with client.session(HOUR) as session:
        lease = client.lock(name, session=session, max_hold=2 * HOUR).acquire()
        for _ in range(3):
            suspend(HOUR / 2)
            assert not lease.wait_lost(0.3) and lease.check()
        lease.release()


def test_a_release_with_no_answer_cannot_end_the_next_holding(proxy, server, name, suspend):
    def pause(_):
        suspend(HOUR)

    def stay_silent(_):
        wait_until(lambda: len(proxy.sent("LOCK.ACQUIRE", name)) > 1, "the next try")

    for command in ("LOCK.ACQUIRE", "LOCK.RENEW", "LOCK.RENEW"):
        proxy.trap(command, name, pause)
    proxy.trap("LOCK.RELEASE", name, stay_silent, every_time=True)
    with leasehold.Client.from_url(proxy.urls(), timeout=1) as client:
        lease = client.lock(name, ttl=HOUR, wait=10 * HOUR).acquire()
        late = proxy.sent("LOCK.RELEASE", name)[0]
        assert late.owner != lease.owner and lease.check()
