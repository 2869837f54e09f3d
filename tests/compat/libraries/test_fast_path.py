"""The libraries' compare-and-act scripts, as they send them, need no interpreter."""

from contextlib import closing

import pytest

from .capture import COUNTING, DISTINCT, answer, capture
from .test_lock_libraries import LONG, each


def has_interpreted(call):
    """The interpreter has no memory until a script needs it."""
    return b"used_memory_lua:0\r\n" not in call("INFO", "memory")


@each([library for name, library in DISTINCT.items() if name not in COUNTING])
def test_taking_extending_and_releasing_need_no_interpreter(library, servers):
    server = servers.leasehold()
    call = server.connect()
    with closing(library.holder([server.port])) as holder:
        assert holder.take(LONG)
        if library.extends:
            assert holder.extend(LONG)
        assert holder.release()
    assert b"number_of_cached_scripts:0\r\n" not in call("INFO", "memory")
    assert not has_interpreted(call)


def test_the_funnel_needs_it_only_to_find_a_slot(servers):
    server = servers.leasehold()
    call = server.connect()
    with closing(DISTINCT["laravel-funnel/phpredis"].holder([server.port])) as holder:
        assert holder.take(LONG)
        assert has_interpreted(call)
        call("SCRIPT", "FLUSH")
        assert holder.release()
    assert call("DBSIZE") == 0
    assert not has_interpreted(call)


@pytest.mark.parametrize("name", ["python-redis-lock", "node-redlock-5", "laravel-funnel/phpredis"])
def test_a_captured_cycle_can_be_replayed(name, call):
    captured = capture(DISTINCT[name])
    for script in captured["scripts"]:
        call("SCRIPT", "LOAD", script)
    assert len(captured["steps"]) >= 2
    for step in 2 * captured["steps"]:
        assert answer(call, step["request"]) == step["reply"]
