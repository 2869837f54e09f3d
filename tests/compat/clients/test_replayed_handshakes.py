"""Clients that the suite does not install: what each sends on connecting, and what it checks."""

import re

import pytest

from harness import Error

TRACER = bytes(range(240, 256)) + b"\r\n\0"


def fields(info):
    return dict(line.split(":", 1) for line in info.decode().splitlines() if ":" in line)


def anything(reply):
    """The client carries on whatever the answer, provided that exactly one arrives."""
    return True


def equals(expected):
    return lambda reply: reply == expected


def is_integer(reply):
    return isinstance(reply, int)


def is_semver(text):
    return re.fullmatch(r"\d+\.\d+\.\d+", text)


def hello(protocol):
    def check(reply):
        assert isinstance(reply, dict if protocol == 3 else list)
        said = reply if protocol == 3 else dict(zip(reply[::2], reply[1::2], strict=True))
        assert is_integer(said[b"id"]) and is_semver(said[b"version"].decode())
        return (said[b"proto"], said[b"mode"], said[b"role"]) == (
            protocol,
            b"standalone",
            b"master",
        )

    return check


def server_info(reply):
    info = fields(reply)
    return (
        is_semver(info["redis_version"]) and info["redis_mode"] == "standalone" and info["run_id"]
    )


def refused(reply):
    return isinstance(reply, Error)


def no_cluster(reply):
    return refused(reply) and "cluster" in reply.text.lower()


OK = equals("OK")
HELLO_3 = [("HELLO 3", hello(3))]
PING = [("PING", equals("PONG"))]
SETINFO = [("CLIENT SETINFO LIB-NAME some-client", OK), ("CLIENT SETINFO LIB-VER 1.2.3", OK)]
MAINT = [("CLIENT MAINT_NOTIFICATIONS ON moving-endpoint-type internal-ip", refused)]
STACKEXCHANGE = [
    ("CLIENT SETNAME host(SE.Redis-v3)", OK),
    *SETINFO,
    ("CLIENT ID", is_integer),
    ("CONFIG GET replica-read-only", anything),
    ("CONFIG GET databases", anything),
    ("CONFIG GET timeout", anything),
    ("SENTINEL MASTERS", refused),
    ("INFO replication", lambda reply: fields(reply)["role"] == "master"),
    ("INFO server", server_info),
    ("CLUSTER NODES", no_cluster),
    ("GET __Booksleeve_TieBreak", equals(None)),
    (["ECHO", TRACER], equals(TRACER)),
]
TWO_KEY_PROBE = "return {redis.call('GET', KEYS[1]), redis.call('GET', KEYS[2])}"

HANDSHAKES = {
    "go-redis": HELLO_3 + MAINT + SETINFO,
    "rueidis": [
        *HELLO_3,
        ("CLIENT TRACKING ON OPTIN", OK),
        *SETINFO,
        ("CLUSTER SLOTS", no_cluster),
        ("CLUSTER SHARDS", no_cluster),
        *PING,
    ],
    "jedis": HELLO_3 + SETINFO,
    "lettuce": HELLO_3 + SETINFO + MAINT,
    "lettuce-resp2": PING + SETINFO,
    "redisson": [*PING, (["EVAL", TWO_KEY_PROBE, 2, "test1", "test2"], equals([None, None]))],
    "stackexchange-2": STACKEXCHANGE,
    "stackexchange-3": [
        *HELLO_3,
        *STACKEXCHANGE,
        ("SUBSCRIBE __Booksleeve_MasterChanged", lambda reply: reply[::2] == [b"subscribe", 1]),
    ],
    "redis-rs": SETINFO,
    "fred": [*PING, ("CLIENT ID", is_integer), ("INFO server", server_info)],
    "predis-3": [
        ("HELLO 2 SETNAME predis", hello(2)),
        *SETINFO,
        ("CLIENT GETNAME", equals(b"predis")),
    ],
    "redis-client": [*HELLO_3, *SETINFO, ("ROLE", lambda reply: reply[0] == b"master")],
}


@pytest.mark.parametrize("client", HANDSHAKES)
def test_handshake(call, client):
    steps = [*HANDSHAKES[client], ("SET job owner NX PX 600000", OK)]
    for command, _ in steps:
        call.send(*(command.split() if isinstance(command, str) else command))
    for command, accepts in steps:
        reply = call.read()
        assert accepts(reply), f"{command} answered {reply}"


def test_redisson_opens_its_whole_pool_at_once(server):
    pool = [server.connect() for _ in range(25)]
    assert [call("PING") for call in pool] == ["PONG"] * 25


def test_the_run_id_changes_with_a_restart(server):
    """StackExchange.Redis loads its scripts again when it does."""
    before = fields(server.connect()("INFO", "server"))["run_id"]
    server.restart()
    assert fields(server.connect()("INFO", "server"))["run_id"] != before
