"""portalocker's lock is a subscription. It has no lease to extend: it ends with its holder."""

import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import portalocker
import pytest
import redis

from harness import PATIENCE, command_for


@pytest.fixture
def new_lock(server, servers):
    def make(**options):
        client = redis.Redis.from_url(server.url, decode_responses=True)
        # The library takes a holder that answers later than this for dead.
        options.setdefault("unavailable_timeout", PATIENCE)
        lock = portalocker.RedisLock("job", client, timeout=PATIENCE, **options)
        servers.callback(lock.release)
        return lock

    return make


@pytest.fixture
def other_process(server):
    command = command_for(Path(__file__).with_name("portalocker_holder.py"), server.url)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        try:
            assert holder.stdout.readline() == b"held\n"
            yield holder
        finally:
            holder.kill()


def assert_refused(lock):
    with pytest.raises(portalocker.AlreadyLocked):
        lock.acquire(fail_when_locked=True)


def test_take_contend_and_hand_over(new_lock):
    first, second = new_lock(fencing=True), new_lock(fencing=True)
    first.acquire()
    earlier_token = first.fence_token
    assert_refused(second)

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(second.acquire)
        first.release()
        waiting.result()
    assert second.fence_token > earlier_token

    first.release()
    assert_refused(first)


def test_readers_share_and_keep_a_writer_out(new_lock):
    readers = [new_lock(flags=portalocker.LockFlags.SHARED) for _ in range(2)]
    for reader in readers:
        reader.acquire()
    assert_refused(new_lock())


def test_a_dead_holder_frees_the_lock(new_lock, other_process, call):
    assert_refused(new_lock())
    other_process.kill()
    new_lock(unavailable_timeout=0.5).acquire()
    assert call("PUBSUB", "NUMSUB", "job") == [b"job", 1]


def test_a_silent_holder_is_disconnected(new_lock, other_process, call):
    other_process.send_signal(signal.SIGSTOP)
    new_lock(unavailable_timeout=0.5).acquire()
    assert call("PUBSUB", "NUMSUB", "job") == [b"job", 1]
