"""The two lock recipes from before SET had options and before Redis had scripts."""

from harness import wait_until


def test_setnx_then_expire(server, call):
    rival = server.connect()
    assert call("SETNX", "lock", "first") == 1
    assert call("TTL", "lock") == -1
    assert call("EXPIRE", "lock", 600) == 1
    assert rival("SETNX", "lock", "second") == 0
    assert 0 < rival("TTL", "lock") <= 600

    assert call("EXPIRE", "lock", 1) == 1
    wait_until(lambda: rival("SETNX", "lock", "second"), "the lock to expire")
    assert call("GET", "lock") == b"second"
    assert call("TTL", "lock") == -1


def begin_release(call):
    assert call("SET", "lock", "first", "NX", "EX", 600) == "OK"
    assert call("WATCH", "lock") == "OK"
    assert call("GET", "lock") == b"first"
    assert call("MULTI") == "OK"
    assert call("DEL", "lock") == "QUEUED"


def test_release_by_watch_get_multi_del(call):
    begin_release(call)
    assert call("EXEC") == [1]
    assert call("EXISTS", "lock") == 0


def test_a_watched_release_spares_the_next_holder(server, call):
    rival = server.connect()
    begin_release(call)
    assert rival("PEXPIRE", "lock", 1) == 1
    wait_until(lambda: rival("SET", "lock", "second", "NX"), "the lock to expire")
    assert call("EXEC") is None
    assert call("GET", "lock") == b"second"
