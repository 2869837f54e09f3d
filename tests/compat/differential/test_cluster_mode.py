"""A lone server with --cluster-mode beside a Redis Cluster of one node, and COMMAND on both."""

import re
from random import Random

import pytest

from harness import Error, wait_until
from harness.wire import Frame

from .grammar import random_command
from .replies import show
from .test_written_cases import conclude

QUESTIONS = """
    CLUSTER, CLUSTER NOSUCH, CLUSTER SLOTS, CLUSTER SLOTS extra, CLUSTER SHARDS, CLUSTER NODES,
    CLUSTER MYID, CLUSTER MYSHARDID, CLUSTER KEYSLOT, CLUSTER REPLICAS none, CLUSTER SLAVES none,
    READONLY, READONLY extra, READWRITE, ASKING, SPUBLISH news hello, PUBSUB SHARDNUMSUB 0, ROLE
"""


def test_a_cluster_of_one_node(servers, findings, pytestconfig):
    bus = servers.free_port()
    flags = [
        "--cluster-enabled",
        "yes",
        "--cluster-port",
        bus,
        "--cluster-announce-ip",
        "127.0.0.1",
    ]
    both = servers.redis(*flags), servers.leasehold("--cluster-mode")
    redis, ours = (server.connect() for server in both)
    assert redis("CLUSTER", "SET-CONFIG-EPOCH", 1) == redis("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
    wait_until(lambda: b"cluster_state:ok" in redis("CLUSTER", "INFO"), "the cluster")

    def anonymous(server, reply):
        text = re.sub(r"\b[0-9a-f]{40}\b", "ID", show(reply))
        return Frame("=", re.sub(rf"\b{server.port}\b(@\d+)?", "PORT", text).encode())

    for protocol in [2, 3]:
        calls = {server: server.connect(protocol) for server in both}
        for command in map(str.split, QUESTIONS.split(",")):
            replies = (anonymous(server, call.ask(*command)) for server, call in calls.items())
            findings.compare(command, *replies, [command])
    random = Random(pytestconfig.getoption("seed"))
    for _ in range(500):
        command = [
            "CLUSTER",
            "KEYSLOT",
            bytes(random.choices(b"{}{}ab\xff", k=random.randrange(7))),
        ]
        findings.compare(command, redis.ask(*command), ours.ask(*command), [command])
    conclude(findings)

    for call in redis, ours:
        assert call("CLUSTER", "REPLICAS", call("CLUSTER", "MYID")) == []
        assert b"cluster" in call("HELLO")
        assert {b"redis_mode:cluster", b"cluster_enabled:1"} <= set(call("INFO").split())
        assert any("KEYSLOT" in line for line in call("CLUSTER", "HELP"))
    assert redis("CLUSTER", "INFO").startswith(ours("CLUSTER", "INFO"))


def test_a_lone_server_names_the_address_that_it_is_told_to(servers, tmp_path):
    server = servers.leasehold("--cluster-mode", "--advertise=locks.example:7000")
    call = server.connect(3)
    me = call("CLUSTER", "MYID")
    assert call("CLUSTER", "SLOTS") == [[0, 16383, [b"locks.example", 7000, me, {}]]]
    assert call("CLUSTER", "SHARDS")[0][b"nodes"][0][b"hostname"] == b"locks.example"
    server.restart()
    assert server.connect()("CLUSTER", "MYID") == me
    with pytest.raises(AssertionError, match="--advertise needs --node or --cluster-mode"):
        servers.leasehold("--advertise=locks.example:7000")


def rights(flags):
    """All that our flags tell apart: whether a key is read, written, or only routed."""
    return "access" in flags, bool({"insert", "update", "delete"} & flags), "not_key" in flags


def places_of_keys(call):
    """For each command and subcommand, all that a client finds its keys by."""

    def spec(pairs):
        found = dict(zip(pairs[::2], pairs[1::2], strict=True))
        return rights(set(found[b"flags"])), found[b"begin_search"], found[b"find_keys"]

    commands = [each for top in call("COMMAND") for each in [top, *top[9]]]
    return {
        name: ("movablekeys" in flags, first, last, step, list(map(spec, specs)))
        for name, _, flags, first, last, step, _, _, specs, _ in commands
    }


def test_command_places_the_keys_of_every_command_as_redis_does(servers):
    redis, ours = servers.redis().connect(), servers.leasehold("--cluster-mode").connect()
    theirs, mine = places_of_keys(redis), places_of_keys(ours)
    assert sorted(ours("COMMAND", "LIST")) == sorted(mine)
    assert ours("COMMAND", "COUNT") == len(ours("COMMAND"))
    shared = sorted(set(theirs) & set(mine))
    assert len(shared) > 160
    assert {name: mine[name] for name in shared} == {name: theirs[name] for name in shared}
    for category in redis("ACL", "CAT"):
        listed = (
            set(call("COMMAND", "LIST", "FILTERBY", "ACLCAT", category)) for call in (redis, ours)
        )
        assert not set.symmetric_difference(*listed) & set(shared) - {b"cluster"}, category


def test_getkeys_finds_the_same_keys_in_random_commands(both, findings, pytestconfig):
    random, calls = Random(pytestconfig.getoption("seed")), [server.connect() for server in both]
    for _ in range(40 * pytestconfig.getoption("rounds")):
        request = random_command(random, may_block=True)
        command = ["COMMAND", "GETKEYS", *request]
        if findings.compare(command, *(call.ask(*command) for call in calls), [command]):
            theirs, ours = (call("COMMAND", "GETKEYSANDFLAGS", *request) for call in calls)
            if not isinstance(theirs, Error):
                needed = ([rights(set(flags)) for _, flags in keys] for keys in (theirs, ours))
                assert next(needed) == next(needed), request
    conclude(findings)
