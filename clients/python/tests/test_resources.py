"""Threads, sockets and memory: how many a client takes, and that it gives them back."""

import asyncio
import gc
import os
import re
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

import leasehold
from harness import PATIENCE, wait_until


def usage():
    return threading.active_count(), len(os.listdir("/proc/self/fd"))


@contextmanager
def no_leak():
    """Without the help of the cycle collector."""
    gc.collect()
    gc.disable()
    try:
        before = usage()
        yield before
        assert usage() == before
    finally:
        gc.enable()


def test_a_temporary_client_lives_as_long_as_its_lease(server, name):
    with no_leak(), leasehold.Client.from_url(server.url).lock(name, ttl=30, wait=60) as lease:
        gc.collect()
        assert lease.check()


def test_a_temporary_client_that_is_refused_leaves_nothing(server, rival, name):
    with rival.lock(name) as lease:
        channel = f"__holder@0__:{name}:{lease.token}"
        call = server.connect()
        wait_until(lambda: call("PUBSUB", "CHANNELS", channel), "the rival's last connection")
        with no_leak(), pytest.raises(leasehold.NotAcquired):
            leasehold.Client.from_url(server.url).lock(name, wait=0.01).acquire()


def test_a_temporary_asyncio_client_leaves_nothing(server, name):
    async def main():
        with no_leak():
            async with leasehold.asyncio.Client.from_url(server.url).lock(name) as lease:
                assert await lease.check()
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(main())


def test_a_client_that_is_dropped_stops(server, name):
    with no_leak() as before:
        assert leasehold.Client.from_url(server.url).stock(name) is None
        wait_until(lambda: usage() == before, "the thread to end")


def test_a_thousand_leases_take_one_thread_and_two_connections(servers, name, suspend):
    server = servers.leasehold("--durability=memory")
    call = server.connect()
    with no_leak() as (threads, _), leasehold.Client.from_url(server.url) as client:
        locks = [client.lock(f"{name}:{n}", ttl=3600) for n in range(1000)]
        with ThreadPoolExecutor(50) as pool:
            leases = list(pool.map(leasehold.Lock.acquire, locks))
        suspend(1800)
        renewals = b"cmdstat_lock.renew:calls=1[0-9]{3}"
        wait_until(lambda: re.search(renewals, call("INFO", "commandstats")), "the renewals")
        assert all(lease.held for lease in leases)
        assert threading.active_count() == threads + 1
        wait_until(lambda: len(call("CLIENT", "LIST").splitlines()) == 1 + 2, "two connections")
    assert call("DBSIZE") == 0


def test_waits_and_observers_past_the_limit_poll(servers, name):
    server = servers.leasehold("--durability=memory")
    call = server.connect()

    def calls(command):
        found = re.search(rb"cmdstat_lock\.%s:calls=(\d+)" % command, call("INFO", "commandstats"))
        return int(found[1]) if found else 0

    call("LOCK.ACQUIRE", name, "rival", 600_000)
    client = leasehold.Client.from_url(server.url, max_waits=2)
    with ThreadPoolExecutor(9) as pool, client:
        waits = [pool.submit(client.lock(name, wait=600, shared=True).acquire) for _ in range(8)]
        wait_until(lambda: client.info(name).waiter_count == 2, "the queue")
        leaders = client.observe(name)
        assert next(leaders).owner == "rival"
        change = pool.submit(next, leaders)
        wait_until(lambda: calls(b"acquire") > 25 and calls(b"observe") > 2, "the polls")
        assert client.info(name).waiter_count == 2
        with pytest.raises(leasehold.NotAcquired):
            client.lock(name, wait=0.01).acquire()
        call("LOCK.RELEASE", name, "rival")
        assert all(wait.result(PATIENCE).held for wait in waits)
        assert change.result(PATIENCE) is None
        # The waits that have ended make room for others.
        pool.submit(client.lock(name, wait=600).acquire)
        wait_until(lambda: client.info(name).waiter_count == 1, "the next to queue")


def test_a_released_lease_is_forgotten(client, name):
    with client.session() as session:
        with client.lock(name, session=session, reentrant=True) as lease:
            holding = weakref.ref(lease._holding)
        del lease
        wait_until(lambda: gc.collect() >= 0 and not holding(), "the holding to be freed")


def test_closing_ends_waits_and_leases_and_keeps_reservations(client, rival, name):
    client.set_stock(name + ":seats", 5)
    client.reserve(name + ":seats", 2).acquire()
    lease = client.lock(name).acquire()
    with rival.lock(name + ":busy"), ThreadPoolExecutor() as pool:
        waiting = pool.submit(client.lock(name + ":busy", wait=600).acquire)
        wait_until(lambda: rival.info(name + ":busy").waiters, "the wait")
        client.close()
        assert isinstance(waiting.exception(PATIENCE), leasehold.Cancelled)
    assert lease.wait_lost(0)
    assert [(it.name, it.available) for it in rival.list(name + "*")] == [(name + ":seats", 3)]
    with pytest.raises(leasehold.Cancelled, match="closed"):
        client.info(name)
