"""Follows docs/moving-from-redis.md, against a real Redis and with clients at work."""

import itertools
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from harness import PATIENCE, REPOSITORY, Error, run_program, wait_until

from .manual import block

PAGE = "moving-from-redis.md"
SCRIPT = REPOSITORY / "docs/copy_from_redis.py"
LONGEST = 3  # seconds


@contextmanager
def fleet(ports):
    """Workers that number invoices under a lock, at whichever server will let them."""
    numbered, stop = [], threading.Event()

    def work():
        clients = [redis.Redis("127.0.0.1", port, retry=Retry(NoBackoff(), 0)) for port in ports]
        deadline = time.monotonic() + 4 * PATIENCE
        for port, client in itertools.cycle(zip(ports, clients, strict=True)):
            if stop.wait(0.01) or time.monotonic() > deadline:
                return
            try:
                with client.lock("invoices", timeout=LONGEST, blocking=False):
                    numbered.append((client.incr("invoice-number"), port))
            except redis.RedisError:
                continue

    with ThreadPoolExecutor() as pool:
        workers = [pool.submit(work) for _ in range(3)]
        try:
            yield numbered
        finally:
            stop.set()
        for worker in workers:
            worker.result()


def test_a_live_fleet_moves_with_no_second_holder_and_no_repeated_number(servers, shell, tmp_path):
    old, public_port, data = servers.redis(), servers.free_port(), tmp_path / "data"
    (tmp_path / "docs").symlink_to(REPOSITORY / "docs")
    on_redis = old.connect()
    with fleet([old.port, public_port]) as numbered:
        wait_until(lambda: len(numbered) > 20, "work on Redis")
        on_redis("SET", "long-job", "holder", "NX", "PX", 3_600_000)
        # Redis loses this lock, as by eviction, but its holder trusts it to the end.
        trusted_until = time.monotonic() + LONGEST
        on_redis("SET", "lost", "holder", "NX", "EX", LONGEST)
        on_redis("DEL", "lost")

        steps = [block(PAGE, text) for text in ["CONFIG SET", " &\n", "python3", "kill $!"]]
        script = "".join(["trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n", *steps])
        settings = {"OLD": old.url, "DATA": data, "PRIVATE_PORT": servers.free_port()}
        shell(script, LONGEST=f"{LONGEST}s", **settings)
        new = servers.leasehold("--dir", data, "--start-wait", "1h", port=public_port)

        on_leasehold = new.connect()
        assert on_leasehold("SET", "lost", "next", "NX") == "OK"
        assert time.monotonic() >= trusted_until
        assert on_leasehold("SET", "long-job", "next", "NX") is None
        wait_until(lambda: [port for _, port in numbered].count(new.port) > 20, "work to go on")

    numbers, ports = zip(*sorted(numbered), strict=True)
    assert list(numbers) == list(range(1, len(numbers) + 1))
    assert [port for port, _ in itertools.groupby(ports)] == [old.port, new.port]
    renewal = on_redis("EVAL", "return redis.call('pexpire', KEYS[1], 9999999)", 1, "long-job")
    for refusal in [renewal, on_redis("SET", "straggler", "me", "NX")]:
        assert isinstance(refusal, Error) and "NOREPLICAS" in refusal.text


def test_the_script_copies_every_type_with_its_ttl_and_can_run_again(servers):
    old, new = servers.redis(), servers.leasehold()
    source, copy = old.connect(3), new.connect(3)
    for call in [source, copy]:
        call("SELECT", 2)
    keys = {
        b"\xff\n": (["SET", b"\x00\xfe"], ["GET"]),
        "empty": (["SET", ""], ["GET"]),
        "hash": (["HSET", "a", 1, "b", 2], ["HGETALL"]),
        "list": (["RPUSH", "b", "a", "b"], ["LRANGE", 0, -1]),
        "set": (["SADD", "a", "b"], ["SMEMBERS"]),
        "zset": (["ZADD", 0.1, "a", "inf", "b"], ["ZRANGE", 0, -1, "WITHSCORES"]),
    }
    for key, ((write, *contents), _) in keys.items():
        source(write, key, *contents)
    source("PEXPIRE", "hash", 3_600_000)
    for _ in range(2):
        assert run_program(SCRIPT, f"{old.url}/2", f"{new.url}/2") == "copied 6 keys\n"
    for key, (_, (read, *options)) in keys.items():
        assert copy(read, key, *options) == source(read, key, *options)
        assert (copy("PTTL", key) > 3_000_000) if key == "hash" else (copy("PTTL", key) == -1)


def test_the_script_refuses_a_foreign_type_and_swapped_servers(servers):
    old, new = servers.redis(), servers.leasehold()
    old.connect()("XADD", "events", "*", "a", 1)
    old.connect()("INCR", "lock:counter")
    for urls, words in [([old.url, new.url], "is a stream"), ([new.url, old.url], "second URL")]:
        done = subprocess.run([sys.executable, SCRIPT, *urls], capture_output=True, text=True)
        assert done.returncode == 1 and words in done.stderr
    assert run_program(SCRIPT, old.url, new.url, "lock:*") == "copied 1 keys\n"
