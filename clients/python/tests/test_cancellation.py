"""On asyncio a lost lease cancels the body, and nobody else's cancellation is swallowed."""

import asyncio
import functools
import sys
from contextlib import suppress

import pytest

import leasehold
from harness import PATIENCE
from leasehold import LeaseLost


@pytest.fixture
def client(server):
    return leasehold.asyncio.Client.from_url(server.url)


def on_asyncio(test):
    @functools.wraps(test)
    def run(client, **fixtures):
        async def main():
            async with client:
                await test(client, **fixtures)
            assert asyncio.all_tasks() == {asyncio.current_task()}

        asyncio.run(main())

    return run


async def work():
    await asyncio.sleep(PATIENCE)
    pytest.fail("the body was not cancelled")


async def break_and_work(client, lease):
    await client.break_lease(lease.name, lease.token)
    await work()


async def expect_cancelled(coroutine):
    task = asyncio.create_task(coroutine)
    await asyncio.wait([task])
    assert task.cancelled(), task.exception()


each_way_to_await = pytest.mark.parametrize(
    "wrap",
    [lambda it: it, asyncio.create_task, asyncio.gather, lambda it: asyncio.wait_for(it, 100)],
    ids=["directly", "in a task", "in gather", "in wait_for"],
)


@each_way_to_await
@on_asyncio
async def test_a_loss_cancels_the_body_and_is_raised(client, name, wrap):
    with pytest.raises(LeaseLost, match=name):
        async with client.lock(name) as lease:
            await wrap(break_and_work(client, lease))
    # The task is fit for more work.
    async with client.lock(name) as lease:
        assert await lease.check()
    assert sys.version_info < (3, 11) or asyncio.current_task().cancelling() == 0


@on_asyncio
async def test_a_body_that_swallows_the_cancellation_still_raises(client, name):
    with pytest.raises(LeaseLost):
        async with client.lock(name) as lease:
            with suppress(asyncio.CancelledError):
                await break_and_work(client, lease)


@on_asyncio
async def test_an_error_of_the_body_is_not_replaced(client, name):
    with pytest.raises(KeyError):
        async with client.lock(name) as lease:
            try:
                await break_and_work(client, lease)
            finally:
                raise KeyError


@on_asyncio
async def test_a_body_that_never_awaits_hears_at_its_end(client, name, suspend):
    with pytest.raises(LeaseLost):
        async with client.lock(name, ttl=600):
            suspend(600)
    await asyncio.sleep(0.01)  # No cancellation is left over.


@on_asyncio
async def test_an_outside_cancellation_passes_and_releases(client, name):
    async def hold():
        async with client.lock(name):
            asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)
            await work()

    await expect_cancelled(hold())
    assert (await client.info(name)).holders == ()


@pytest.mark.parametrize("first", ["loss", "outsider"])
@on_asyncio
async def test_an_outside_cancellation_at_the_same_instant_wins(client, server, name, first):
    async def hold():
        task, lease = asyncio.current_task(), await client.lock(name).acquire()
        # Callbacks run in order, and the block adds its own.
        if first == "outsider":
            lease.on_lost(task.cancel)
        async with lease:
            if first == "loss":
                lease.on_lost(task.cancel)
            server.connect()("LOCK.BREAK", name, lease.token)
            await work()

    await expect_cancelled(hold())


@each_way_to_await
@on_asyncio
async def test_an_outside_cancellation_during_the_clean_up_wins(client, name, wrap):
    async def hold():
        cancel = asyncio.current_task().cancel
        async with client.lock(name) as lease:
            try:
                await wrap(break_and_work(client, lease))
            finally:
                asyncio.get_running_loop().call_later(0.01, cancel)
                await wrap(work())

    await expect_cancelled(hold())


@on_asyncio
async def test_a_loss_during_the_clean_up_does_not_hide_a_cancellation(client, server, name):
    async def hold():
        async with client.lock(name) as lease:
            try:
                asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)
                await work()
            finally:
                server.connect()("LOCK.BREAK", name, lease.token)
                await work()

    await expect_cancelled(hold())


@each_way_to_await
@on_asyncio
async def test_a_lock_taken_while_handling_a_cancellation_raises_its_own_loss(client, name, wrap):
    async def hold():
        try:
            asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)
            await work()
        except asyncio.CancelledError:
            async with client.lock(name) as lease:
                await wrap(break_and_work(client, lease))

    with pytest.raises(LeaseLost):
        await asyncio.create_task(hold())


@on_asyncio
async def test_a_lost_session_is_not_caught_at_an_inner_lock(client, name):
    with pytest.raises(LeaseLost, match="session"):
        async with client.session() as session:
            with suppress(LeaseLost):
                async with client.lock(name, session=session):
                    await break_and_work(client, session)
            pytest.fail("the session's body went on")


@on_asyncio
async def test_a_lost_inner_lock_leaves_the_outer_body_running(client, name):
    async with client.lock(name) as outer:
        with pytest.raises(LeaseLost):
            async with client.lock(name + ":inner") as inner:
                await break_and_work(client, inner)
        assert await outer.check()


@on_asyncio
async def test_a_cancellation_at_any_step_leaves_nothing_held(client, name):
    async def hold(name):
        async with client.lock(name, ttl=600):
            await asyncio.sleep(0)

    await client.info(name)
    for steps in range(60):
        task = asyncio.create_task(hold(f"{name}:{steps}"))
        for _ in range(steps):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled() or task.result() is None
    assert await client.list(name + ":*") == []


@on_asyncio
async def test_a_decorated_coroutine_is_cancelled_too(client, name):
    @client.lock(name)
    async def job():
        await break_and_work(client, leasehold.asyncio.current_lease())

    with pytest.raises(LeaseLost):
        await job()
    with pytest.raises(TypeError, match="coroutine"):
        client.lock(name)(print)


@on_asyncio
async def test_a_loss_reaches_callbacks_and_waiters_that_timed_out_before(client, name):
    lease, told = await client.lock(name).acquire(), asyncio.Queue()
    lease.on_lost(lambda: told.put("lost"))
    with pytest.raises(asyncio.TimeoutError):
        await asyncio.wait_for(lease.wait_lost(), 0.001)
    await client.break_lease(name, lease.token)
    assert await lease.wait_lost() and await told.get() == "lost"


@on_asyncio
async def test_another_task_does_not_reenter(client, name):
    lock = client.lock(name, reentrant=True)
    async with lock as outer, lock as inner:
        assert inner.token == outer.token
        with pytest.raises(leasehold.NotAcquired):
            await asyncio.create_task(lock.acquire())


@on_asyncio
async def test_a_block_does_not_begin_on_a_lease_that_has_ended(client, name, suspend):
    released = await client.lock(name).acquire()
    await released.release()
    lapsed = await client.lock(name, ttl=600).acquire()
    suspend(600)
    for lease in (released, lapsed):
        with pytest.raises(LeaseLost):
            async with lease:
                pytest.fail("the body ran with no lock")
    assert (await client.info(name)).holders == ()


@on_asyncio
async def test_a_crowd_of_contenders_starts_one_callback_at_a_time(client, server, name):
    async def on_wanted():
        calls.append("began")
        began.set()
        await finish.wait()

    calls, began, finish, call = [], asyncio.Event(), asyncio.Event(), server.connect()
    lease = await client.lock(name).acquire()
    lease.on_wanted(on_wanted)
    while not call("PUBSUB", "CHANNELS", f"__holder@0__:{name}:{lease.token}"):
        await asyncio.sleep(0.01)
    call("LOCK.ACQUIRE", name, "first", 1000)
    await began.wait()
    call("LOCK.ACQUIRE", name, "second", 1000)
    call("LOCK.BREAK", name, lease.token)
    assert await lease.wait_lost()
    finish.set()
    assert calls == ["began"]
