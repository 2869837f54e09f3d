"""A simple script answers the same with and without the interpreter, on real keys and rights."""

import hashlib
from itertools import product

import pytest

USERS = """
user default on nopass ~* +@all
user reader on nopass ~* +@all -del -pexpire
user stranger on nopass ~other +@all
"""
SCRIPTS = [
    "return redis.CALL('get', KEYS[1]) == ARGV[1] and redis.CALL('del', KEYS[1])",
    """local key, done = KEYS[1], false
    if ARGV[1] == redis.CALL('get', key) then
        redis.CALL('pexpire', key, ARGV[2])
        done = true
    end
    return done""",
    """for _, key in ipairs(KEYS) do
        if redis.CALL('get', key) ~= ARGV[1] then return redis.error_reply('taken') end
        redis.CALL('incr', 'count')
    end
    return redis.CALL('pexpire', KEYS[1], ARGV[2] + 1)""",
]
STATES = [["DEL", "k"], ["SET", "k", "me"], ["SET", "k", "you"], ["HSET", "k", "me", 1]]
ARGUMENTS = [[0], [1, "k"], [1, "k", "me"], [1, "k", "me", "soon"], [1, "k", "me", 600_000]]


@pytest.mark.parametrize("protocol", [2, 3])
@pytest.mark.parametrize("user", ["default", "reader", "stranger"])
def test_both_paths_agree(servers, tmp_path, user, protocol):
    (tmp_path / "users").write_text(USERS)
    server = servers.leasehold("--users-file", tmp_path / "users", "--durability=memory")
    admin, client = server.connect(), server.connect(protocol)
    assert client("AUTH", user, "any") == "OK"

    def outcome(script, command, state, arguments):
        admin("FLUSHALL")
        admin(*state)
        reply = repr(client.ask(command, script, *arguments))
        sha = hashlib.sha1(script.encode()).hexdigest()
        return (
            reply.replace(sha, ""),
            admin("PTTL", "k") > 0,
            admin("TYPE", "k"),
            admin("GET", "count"),
        )

    for script, call in product(SCRIPTS, ["call", "pcall"]):
        script = script.replace("CALL", call)
        for case in product(["EVAL", "EVAL_RO"], STATES, ARGUMENTS):
            # The fast path knows no `do` block.
            assert outcome(script, *case) == outcome(f"do end {script}", *case), (script, case)
