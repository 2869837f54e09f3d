"""What comes later than its command: the replies of pops that have waited, and ends of fields."""

import pytest

from harness import wait_until

from .comparison import dump, replies_until_ping

WAITS = [
    ("BLPOP other k 0", "RPUSH k a b c"),
    ("BLMPOP 0 2 other k RIGHT COUNT 2", "RPUSH k a b c"),
    ("BLMOVE k to LEFT RIGHT 0", "RPUSH k a"),
    ("BLMOVE k k LEFT RIGHT 0", "RPUSH k a b"),
    ("BRPOPLPUSH k to 0", "RPUSH k a b"),
    ("BRPOPLPUSH k string 0", "RPUSH k a"),
    ("BZPOPMIN other k 0", "ZADD k 1.5 a 2 b"),
    ("BZPOPMAX k 0", "ZADD k 1.5 a"),
    ("BZMPOP 0 1 k MAX COUNT 5", "ZADD k 1.5 a 2 b"),
]


def listen(server):
    listener = server.connect()
    assert listener("CONFIG", "SET", "notify-keyspace-events", "KA") == "OK"
    listener("PSUBSCRIBE", "__keyspace*")
    return listener


def serve_waiters(server, protocol):
    call, waiter, listener = server.connect(), server.connect(protocol), listen(server)
    for wait, serve in WAITS:
        call("FLUSHALL")
        call("SET", "string", 1)
        waiter.send(*wait.split())
        wait_until(lambda: b"blocked_clients:1\r" in call("INFO", "clients"), "it to block")
        yield wait, call(*serve.split()), waiter.read_frame(), dump(call)
        yield wait, replies_until_ping(listener)


@pytest.mark.parametrize("protocol", [2, 3])
def test_pops_that_have_waited(both, protocol):
    expected, actual = (list(serve_waiters(server, protocol)) for server in both)
    assert actual == expected


def end_fields(server):
    call, listener = server.connect(), listen(server)
    call("HSET", "k", "first", 1, "last", 2)
    for field in ["first", "last"]:
        assert call("HPEXPIRE", "k", 5, "FIELDS", 1, field) == [1]
        wait_until(lambda field=field: not call("HEXISTS", "k", field), "the field to end")
        yield dump(call), replies_until_ping(listener)


def test_fields_that_end(both):
    expected, actual = (list(end_fields(server)) for server in both)
    assert actual == expected
