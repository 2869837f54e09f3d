"""What comes along, what stops the move, and what a check says."""

import os
import pty
import subprocess
import time

import pytest
import redis

from harness import PATIENCE, wait_until

from .stage import HOUR, freeze, interrupted, is_frozen

MIB = 1 << 20


def test_every_type_of_every_database_comes_along_at_any_size(old, migrate):
    keys = {
        b"\xff\n": (["SET", b"\x00\xfe"], ["GET"]),
        "": (["SET", ""], ["GET"]),
        "largest": (["SET", os.urandom(8 * MIB)], ["GET"]),
        "scores": (["ZADD", 0.1, "a", "inf", "b", -1e-300, "c"], ["ZRANGE", 0, -1, "WITHSCORES"]),
    }
    for size in [1, 16, 3000]:
        numbers = range(size)
        pairs = [word for number in numbers for word in (number / 7, f"item-{number}")]
        keys[f"hash-{size}"] = (["HSET", *pairs], ["HGETALL"])
        keys[f"list-{size}"] = (["RPUSH", *(number % 10 for number in numbers)], ["LRANGE", 0, -1])
        keys[f"set-{size}"] = (["SADD", *numbers], ["SMEMBERS"])
        keys[f"zset-{size}"] = (["ZADD", *pairs], ["ZRANGE", 0, -1, "WITHSCORES"])
    source = old.connect(3)
    for db in [3, 15]:
        source("SELECT", db)
        for key, ((write, *contents), _) in keys.items():
            source(write, key, *contents)
            if db == 3:
                source("PEXPIRE", key, HOUR)

    report = migrate(f"{old.url}/3?protocol=resp3", "--freeze", "--keep", "*").report
    assert "database 15: 3 hash, 3 list, 3 set, 3 string, 4 zset" in report
    copy = migrate.serve().connect(3)
    for db in [3, 15]:
        for call in [source, copy]:
            call("SELECT", db)
        assert copy("DBSIZE") == len(keys)
        for key, (_, (read, *options)) in keys.items():
            assert copy(read, key, *options) == source(read, key, *options)
            assert copy("PTTL", key) > HOUR / 2 if db == 3 else copy("PTTL", key) == -1


def test_many_keys_come_along_with_progress_on_a_terminal_only(servers, migrate):
    old = servers.redis()
    fill = "for n = 1, 5000 do redis.call('set', 'lock:' .. n, 'owner-' .. n, 'ex', 3600) end"
    old.connect()("EVAL", fill, 0)
    assert "Reading" not in migrate(old.url, "--check").errors
    screen, terminal = pty.openpty()
    with open(screen, "rb", 0) as shown, open(terminal, "wb") as errors:
        command = migrate.command(old.url, "--freeze")
        subprocess.run(command, stderr=errors, check=True, timeout=PATIENCE)
        assert b" of about 5000" in shown.read(4096)
    names = [f"lock:{number}" for number in range(1, 5001)]
    owners = [name.replace("lock:", "owner-").encode() for name in names]
    assert migrate.serve().connect()("MGET", *names) == owners


def test_a_lock_has_the_time_that_it_had_at_the_freeze_and_new_tokens_are_higher(old, migrate):
    call = old.connect()
    call("SET", "job", "ann", "PX", HOUR)
    left = []

    def slow_copy():
        left.append(call("PTTL", "job"))
        time.sleep(1)

    freeze(call)
    with interrupted(old, b"SCAN", slow_copy) as url:
        migrate(url)
    before_start = time.monotonic()
    new = migrate.serve().connect()
    carried = new("PTTL", "job")
    assert left[0] - (time.monotonic() - before_start) * 1000 <= carried < HOUR + PATIENCE * 1000
    token = new("LOCK.CHECK", "job", "ann")[0]
    assert new("LOCK.ACQUIRE", "other", "bob", 1000) > token > (time.time() - 600) * 1e6


def test_fields_come_along_with_their_ttls(old, migrate):
    call, fields = old.connect(), range(0, 4000, 2)
    for key in ["holders", "mixed"]:
        call("HSETEX", key, "PX", HOUR, "FIELDS", len(fields), *range(4000))
    call("HPEXPIRE", "holders", 3 * HOUR, "FIELDS", 1, 3000)
    call("HPERSIST", "mixed", "FIELDS", 1, 3000)
    migrate.fails("mixed (database 0, hash)", old.url, "--freeze")
    call("PEXPIRE", "mixed", 2 * HOUR)
    migrate(old.url, "--freeze")

    new = migrate.serve().connect()
    for key in ["holders", "mixed"]:
        for question in [["HPTTL", key, "FIELDS", len(fields), *fields], ["PTTL", key]]:
            ours, theirs = new(*question), call(*question)
            assert ours == pytest.approx(theirs, rel=0.05)
        assert new("HPTTL", key, "FIELDS", 1, 0) >= call("HPTTL", key, "FIELDS", 1, 0)


@pytest.mark.parametrize("moment", [b"SCAN", b"MGET"])
def test_a_lock_that_expires_during_the_copy_is_free_and_is_reported(servers, migrate, moment):
    old = servers.redis()
    call = old.connect()
    call("SET", "long", "bob", "PX", HOUR)
    call("SET", "short", "ann", "PX", 1500)
    freeze(call)
    was_live = []

    def outlast_it():
        was_live.append(call("EXISTS", "short"))
        wait_until(lambda: not call("EXISTS", "short"), "the lock to expire")

    with interrupted(old, moment, outlast_it) as url:
        errors = migrate(url).errors
    # A busy machine can use up the TTL before the tool starts.
    assert "expired in Redis during the copy (1)" in errors or was_live == [0]
    assert migrate.serve().connect()("KEYS", "*") == [b"long"]


def test_a_lock_with_no_ttl_needs_a_decision_before_redis_is_frozen(old, migrate):
    client = redis.Redis(old.host, old.port)
    held, abandoned = client.lock("lock:held"), client.lock("lock:abandoned")
    assert held.acquire() and abandoned.acquire()
    client.set("lock:live", "ann", px=HOUR)
    client.set("lock:fence", 41)

    done = migrate.fails("2 keys stop the move, such as lock:", old.url, "--freeze")
    assert "lock:held (database 0, string)" in done.report and "--keep PATTERN" in done.report
    migrate.fails("lock:abandoned", old.url, "--freeze", "--keep", "*held")
    done = migrate.fails("lock:held", old.url, "--freeze", "--keep", "*held", "--drop", "*")
    assert "both --keep and --drop" in done.report
    assert not is_frozen(old.connect())

    report = migrate(old.url, "--freeze", "--keep", "*held", "--drop", "lock:[^h]*").report
    assert "Left behind by --drop:\n  lock:abandoned (database 0, string)\n\n" in report
    new = migrate.serve()
    held.redis = client = redis.Redis(new.host, new.port)
    assert sorted(client.keys()) == [b"lock:fence", b"lock:held", b"lock:live"]
    held.release()
    assert client.lock("lock:held").acquire(blocking=False)


def test_a_lock_with_no_ttl_that_is_taken_just_before_the_freeze_stops_the_move(old, migrate):
    call = old.connect()
    with interrupted(old, b"min-replicas-to-write", lambda: call("SET", "late", "ann")) as url:
        done = migrate.fails("late (database 0, string)", url, "--freeze")
    assert "the freeze was not undone" in done.errors and is_frozen(call)
    migrate(old.url, "--freeze", "--keep", "late")
    assert migrate.serve().connect()("GET", "late") == b"ann"


def test_what_leasehold_cannot_hold_stops_the_move_by_name(start_old, migrate):
    old = start_old("--databases", 32)
    call = old.connect()
    call("SET", "lock", "ann", "PX", HOUR)
    call("XADD", "events", "*", "a", 1)
    assert call("HSETEX", "sessions", "PX", HOUR, "FIELDS", 1, bytes(8 * MIB), 1) == 1
    call("SETRANGE", "blob", 8 * MIB, "x")
    call("SADD", "wide", bytes(8 * MIB + 1))
    for _ in range(8):
        call("RPUSH", "queue", bytes(8 * MIB))
    call("SELECT", 16)
    call("SET", "far", "bob", "PX", HOUR)

    report = migrate.fails("6 keys stop the move", old.url, "--freeze", "--keep", "*").report
    for line in [
        "events (database 0): its type is stream",
        "sessions (database 0): the TTLs of its fields take over 16 MiB",
        "blob (database 0): it is over 8 MiB",
        "wide (database 0): it has an item of over 8 MiB",
        "queue (database 0): it is a list of over 64 MiB",
        "far (database 16): Leasehold's last database is 15",
    ]:
        assert line in report
    assert not is_frozen(call)
    matches = ["--match", "lo?k", "--match", "events"]
    report = migrate(old.url, "--freeze", *matches, "--drop", "*").report
    assert "Not matched 5, left behind" in report
    assert migrate.serve().connect()("KEYS", "*") == [b"lock"]


def test_a_check_changes_nothing_and_reports_what_is_there(old, migrate):
    call = old.connect()
    call("SET", "job", "ann", "PX", HOUR)
    call("INCR", "fence")
    call("SETRANGE", "fence", 0, 2)
    call("OBJECT", "ENCODING", "job")
    call("SELECT", 3)
    call("HSET", "reentrant", "thread", 1)
    call("PEXPIRE", "reentrant", HOUR)

    def state():
        stats = call("INFO", "everything").splitlines()
        changes = [line for line in stats if line.startswith((b"rdb_changes", b"cmdstat_set:"))]
        return changes, call("CONFIG", "GET", "min-replicas-to-write")

    before = state()
    for _ in range(2):
        report = migrate(old.url, "--check").report
        assert "database 0: 2 string\n" in report and "database 3: 1 hash\n" in report
        assert "carried as counters:\n  fence (database 0, string)\n" in report
        assert "with their calls:\n  OBJECT ENCODING 1\n  SETRANGE 1\n\n" in report
    assert "--match matches no key" in migrate(old.url, "--check", "--match", "Job").errors
    assert state() == before and not migrate.dir.exists()

    for number in range(25):
        call("SET", f"\x1b[2J\n{number}" + "x" * 1000, "ann")
    done = migrate.fails("25 keys stop the move", old.url, "--check")
    assert r"  \u{1b}[2J\n" in done.report and "  and 5 more\n" in done.report
    assert "\x1b" not in done.report + done.errors and "x" * 300 not in done.report


def test_a_second_run_overwrites_nothing(old, migrate):
    old.connect()("SET", "fence", 41)
    migrate(old.url, "--freeze")
    new = migrate.serve()
    new.connect()("INCRBY", "fence", 10)
    new.connect()("SET", "job", "bob", "PX", HOUR)
    for step in [new.terminate, new.start]:
        done = migrate.attempt(old.url, "--freeze")
        assert done.status == 1 and "Nothing is overwritten" in done.errors
        step()
    assert new.connect()("MGET", "fence", "job") == [b"51", b"bob"]
    migrate.dir = migrate.dir.with_name("other")
    assert "never start this one" in migrate(old.url, "--freeze").errors


def test_a_start_wait_outlasts_a_lost_lock_and_costs_the_others_no_time(servers, migrate):
    old = servers.redis()
    call = old.connect()
    call("SET", "job", "ann", "PX", HOUR)
    assert "so it may have lost locks" in migrate(old.url, "--check").errors
    done = migrate(old.url, "--freeze", "--start-wait", "1h")
    assert "may have lost" not in done.errors and "-LOADING for 1h" in done.report
    new = migrate.serve()
    new.restart()
    assert new.connect()("SET", "lost", "bob", "NX").text.startswith("LOADING")

    migrate.dir = migrate.dir.with_name("shorter")
    left = call("PTTL", "job")
    began = time.monotonic()
    migrate(old.url, "--start-wait", "2s")
    new = migrate.serve().connect()
    wait_until(lambda: new("PING") == "PONG", "the wait to end")
    carried, taken = new("PTTL", "job"), time.monotonic() - began
    assert taken >= 2 and carried >= left - (taken - 2) * 1000
