"""Forks and exits. Each story is a program of its own, so that it can end as a program does."""

import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from harness import PATIENCE

PRELUDE = """
import asyncio, gc, os, sys, threading, time
import leasehold
url, name = sys.argv[1:]

def expect_success(child):
    assert os.waitpid(child, 0)[1] == 0
"""


@pytest.fixture
def tell(server, name):
    def run(story):
        program = PRELUDE + textwrap.dedent(story)
        url = server.url.replace("127.0.0.1", "localhost")
        command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", program, url, name]
        env = {"PYTHONPATH": str(Path(__file__).parents[1] / "src")}
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE)
        assert (done.returncode, done.stderr, done.stdout) == (0, "", "done\n")

    return run


def test_a_child_leaves_its_parents_lease_alone_and_takes_its_own(tell):
    tell("""
    client = leasehold.Client.from_url(url)
    lock = client.lock(name, reentrant=True)
    with client, client.session() as session, lock as lease:
        if not (child := os.fork()):
            assert not lease.held and not lease.check() and lease.wait_lost()
            tied = client.lock(name + ":tied", session=session)
            for refused in (lock, tied, client.lock(name + ":next", alongside=lease)):
                try:
                    refused.acquire()
                    sys.exit("the child holds its parent's lease")
                except (leasehold.NotAcquired, leasehold.SessionEnded, leasehold.LeaseLost):
                    pass
            with client.lock(name + ":own") as own:
                assert own.check() and f":{os.getpid()}:" in own.owner
            gc.collect()
            sys.exit()  # Through all three blocks.
        expect_success(child)
        assert lease.check() and session.check()
        other = client.lock(name + ":other", ttl=600).acquire()
        client.break_lease(other.name, other.token)
        assert other.wait_lost(20)
    print("done")
    """)


def test_a_child_prolongs_neither_a_lease_nor_a_wait_of_its_dead_parent(tell):
    tell("""
    client = leasehold.Client.from_url(url)
    client.lock(name, ttl=2).acquire()
    client.lock(name + ":busy", ttl=600).acquire()
    threading.Thread(target=client.lock(name + ":busy", wait=600).acquire).start()
    while not client.info(name + ":busy").waiters:
        time.sleep(0.01)
    if os.fork():
        os._exit(0)
    with client.lock(name, wait=20):
        assert not client.info(name + ":busy").waiters
    print("done")
    """)


def test_a_child_can_use_an_asyncio_client_on_its_own_loop(tell):
    tell("""
    client = leasehold.asyncio.Client.from_url(url)

    async def in_child(lease):
        assert not lease.held
        await lease.release()
        async with client, client.lock(name + ":own") as own:
            assert await own.check()

    async def main():
        async with client, client.lock(name) as lease:
            if not (child := os.fork()):
                asyncio.run(in_child(lease))
                os._exit(0)
            expect_success(child)
            assert await lease.check()
        print("done")

    asyncio.run(main())
    """)


def test_a_thread_can_connect_after_the_main_thread_has_ended(tell):
    tell("""
    def work():
        threading.main_thread().join()
        with leasehold.Client.from_url(url).lock(name):
            print("done")

    threading.Thread(target=work).start()
    """)


def test_a_client_that_is_collected_during_the_exit_leaves_quietly(tell):
    tell("""
    def main():
        gc.set_threshold(10**6)  # The next collection is the exit's.
        client = leasehold.Client.from_url(url)
        client.cycle = client
        with client.lock(name):
            pass
        time.sleep(0.3)  # With no timer left, the loop no longer refers to the engine.
        print("done")

    main()
    """)


def test_an_asyncio_client_that_is_never_closed_leaves_quietly(tell):
    tell("""
    kept = leasehold.asyncio.Client.from_url(url)

    async def main():
        dropped = leasehold.asyncio.Client.from_url(url)
        async with kept.lock(name), dropped.lock(name + ":other"):
            pass

    asyncio.run(main())
    asyncio.run(main())
    print("done")
    """)


def test_waits_that_run_out_of_files_cost_no_lease(tell):
    tell("""
    import resource

    async def main():
        async with leasehold.asyncio.Client.from_url(url) as client:
            async with client.lock(name, ttl=3):
                resource.setrlimit(resource.RLIMIT_NOFILE, (30, 30))
                waits = [client.lock(name, wait=7).acquire() for _ in range(60)]
                await asyncio.gather(*waits, return_exceptions=True)
        print("done")

    asyncio.run(main())
    """)
