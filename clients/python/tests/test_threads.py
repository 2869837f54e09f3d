"""Blocks, the decorator, callbacks and interruptions of the sync client."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

import leasehold
from harness import PATIENCE, wait_until


def test_a_decorator_takes_a_new_lease_for_each_call(client, name):
    @client.lock(name, ttl=timedelta(minutes=1))
    def job(argument):
        """Its manual."""
        return argument, leasehold.current_lease(), client.info(name).token

    (argument, first, token), (_, second, _) = job("a"), job("b")
    assert (argument, first.token, job.__doc__) == ("a", token, "Its manual.")
    assert first.token < second.token and first.owner != second.owner
    assert not second.held and client.info(name).holders == ()
    with pytest.raises(LookupError):
        leasehold.current_lease()


def test_a_decorator_refuses_a_body_that_would_run_after_the_release(client, name):
    def generator():
        yield

    async def coroutine():
        pass

    for function in (generator, coroutine):
        with pytest.raises(TypeError):
            client.lock(name)(function)


def test_threads_can_share_one_lock_object(client, name):
    lock, inside = client.lock(name, wait=PATIENCE), []

    def take_turn(_):
        with lock as lease:
            inside.append(lease.token)
            assert lease.check() and inside[-1] == lease.token

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(take_turn, range(40)))
    assert inside == sorted(set(inside)) and len(inside) == 40


def test_only_the_same_thread_reenters_and_only_on_request(client, name):
    lock = client.lock(name, reentrant=True)
    with lock as outer, ThreadPoolExecutor() as pool:
        inner = lock.acquire()
        inner.release()
        inner.release()
        assert inner.token == outer.token and not inner.held and outer.check()
        assert isinstance(pool.submit(lock.acquire).exception(), leasehold.NotAcquired)
        with pytest.raises(leasehold.NotAcquired):
            client.lock(name).acquire()
    assert client.info(name).holders == ()


def test_a_block_raises_its_loss_at_the_end(client, name):
    lock = client.lock(name, reentrant=True)
    with pytest.raises(leasehold.LeaseLost, match="no longer has it"), lock as lease:
        client.break_lease(name, lease.token)
        assert lease.wait_lost(PATIENCE)
        with pytest.raises(leasehold.LeaseLost, match="entered again"):
            lock.acquire()
    with lock as again:
        assert again.token > lease.token


def test_a_slow_or_failing_callback_holds_up_nobody(client, name, monkeypatch):
    failures, told, finish = [], threading.Event(), threading.Event()
    monkeypatch.setattr(threading, "excepthook", failures.append)
    first, second = (client.lock(name + part).acquire() for part in "ab")
    first.on_lost(finish.wait)
    first.on_lost(lambda: 1 / 0)
    second.on_lost(lambda: (second.release(), told.set()))
    for lease in (first, second):
        client.break_lease(lease.name, lease.token)
        assert lease.wait_lost(PATIENCE)
    assert told.wait(PATIENCE)
    finish.set()
    assert wait_until(lambda: failures, "the failure")[0].exc_type is ZeroDivisionError


def test_a_holder_hears_that_it_is_wanted(client, rival, name):
    def is_heard():
        with pytest.raises(leasehold.NotAcquired):
            rival.lock(name).acquire()
        return wanted.is_set()

    wanted = threading.Event()
    with client.lock(name) as lease:
        lease.on_wanted(wanted.set)
        wait_until(is_heard, "the notice")


def test_names_taken_alongside_one_another_can_be_found_to_deadlock(client, name):
    x, y, cancel = name + ":x", name + ":y", threading.Event()
    with client.lock(x) as has_x, client.lock(y) as has_y, ThreadPoolExecutor() as pool:
        try:
            pool.submit(client.lock(y, wait=600, alongside=has_x).acquire, cancel=cancel)
            wait_until(lambda: client.info(y).waiters, "the first wait")
            with pytest.raises(leasehold.Deadlock):
                client.lock(x, wait=600, alongside=has_y, no_deadlock=True).acquire()
            pool.submit(client.lock(x, wait=600, alongside=has_y).acquire, cancel=cancel)
            [cycle] = wait_until(client.deadlocks, "the cycle")
        finally:
            cancel.set()
    assert {(it.owner, it.name) for it in cycle.waits} == {(has_x.owner, y), (has_y.owner, x)}


def test_one_owner_never_takes_a_name_twice(client, name):
    with client.lock(name) as first:
        with client.lock(name + ":second", alongside=first) as second:
            assert second.owner == first.owner
            for taken, anchor in [(first, second), (second, first)]:
                with pytest.raises(ValueError, match="only once"):
                    client.lock(taken.name, alongside=anchor).acquire()
        assert first.check()
    with pytest.raises(leasehold.LeaseLost):
        client.lock(name + ":third", alongside=first).acquire()


def test_ctrl_c_ends_a_wait_and_leaves_nothing(client, rival, name):
    def interrupt():
        wait_until(lambda: rival.info(name).waiters, "the wait")
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    # A job in the background of a shell starts with SIGINT ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with rival.lock(name), ThreadPoolExecutor() as pool:
        pool.submit(interrupt)
        with pytest.raises(KeyboardInterrupt):
            client.lock(name, wait=600).acquire()
    signal.signal(signal.SIGINT, before)
    assert rival.info(name).type == "none"
    assert client.lock(name).acquire().held


def test_a_wait_that_is_cancelled_already_takes_nothing(client, name):
    cancel = threading.Event()
    cancel.set()
    with pytest.raises(leasehold.Cancelled):
        client.lock(name).acquire(cancel=cancel)
    assert list(client.observe(name, cancel=cancel)) == []
    assert client.info(name).holders == ()


def test_a_block_does_not_begin_on_a_lease_that_has_ended(client, name, suspend):
    released = client.lock(name).acquire()
    released.release()
    lapsed = client.lock(name, ttl=600).acquire()
    suspend(600)
    for lease in (released, lapsed):
        with pytest.raises(leasehold.LeaseLost), lease:
            pytest.fail("the body ran with no lock")
    assert client.info(name).holders == ()


def test_an_inner_block_cannot_release_the_outer_ones_lease(client, name):
    with client.lock(name) as lease:
        with pytest.raises(RuntimeError, match="only once"), lease:
            pass
        assert lease.check()
