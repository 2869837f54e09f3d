"""What random commands cannot reach: Lua itself, and conversations with state."""

import shlex
from pathlib import Path

import pytest

from .comparison import replies_until_ping
from .replies import show


def paragraphs(name):
    """The file's lines in groups, without comments."""
    for paragraph in Path(__file__).with_name(name).read_text().split("\n\n"):
        if lines := [line for line in paragraph.splitlines() if not line.startswith("#")]:
            yield lines


def conclude(findings):
    if findings.by_kind:
        pytest.fail(findings.report(), pytrace=False)


# What one line of a file cannot hold.
SCRIPTS_OF_SEVERAL_LINES = [
    "return {[[\r\na\rb\n\rc\r\n\0\\1]], 'a\\\r\nb\\\n\rc\0\\\0'} -- \0",
    "local text = [[\r\na\r\nb]]\r\nerror('length ' .. #text)",
    "#!lua\nreturn redis.call('set', 'k', 'v')",
    "#!lua flags=no-writes\nreturn redis.call('set', 'k', 'v')",
    "#!lua flags=no-writes\nreturn {redis.call('get', 'k'), redis.pcall('publish', 'c', 'm')}",
    "#!lua flags=allow-oom,allow-stale flags=no-cluster\r\nreturn redis.call('incr', 'k')",
    "#!lua flags=allow-cross-slot-keys\n\nerror('on line 3')",
    "#!lua flags=\nreturn 1",
    "#!lua flags=NO-WRITES\nreturn 1",
    "#!lua name=x\nreturn 1",
    "#!js\nreturn 1",
    "#!lua",
]


@pytest.mark.parametrize("protocol", [2, 3])
def test_scripts(both, findings, protocol):
    calls = [server.connect(protocol) for server in both]
    groups = [*paragraphs("scripts.txt"), *paragraphs("libraries.txt"), SCRIPTS_OF_SEVERAL_LINES]
    for lines in groups:
        for source in lines:
            command = ["EVAL", source, 1, "k", "7", "text"]
            for call in calls:
                call("FLUSHALL")
            findings.compare(command, *(call.ask(*command) for call in calls), [command])
    conclude(findings)


@pytest.mark.parametrize("flags", ["allow-oom", "no-writes", "allow-stale"])
def test_a_scripts_flags_decide_whether_it_writes_when_memory_is_full(servers, flags):
    redis, ours = servers.redis("--maxmemory", 1), servers.leasehold("--max-memory=1MiB")
    filler = ours.connect()
    assert any(filler("SET", n, "x" * 10_000) != "OK" for n in range(1000))
    script = f"#!lua flags={flags}\nreturn redis.pcall('set', 'k', 'v')"
    expected, actual = (show(server.connect().ask("EVAL", script, 0)) for server in (redis, ours))
    assert actual.split()[0] == expected.split()[0]
    assert filler("SET", "later", "v").text.startswith("OOM")


@pytest.mark.parametrize(
    ("name", "protocol"), [("conversations.txt", 2), ("conversations.txt", 3), ("tracking.txt", 3)]
)
def test_conversations(both, findings, name, protocol):
    converse(both, findings, name, protocol)


def converse(both, findings, name, protocol):
    for lines in paragraphs(name):
        clients = {name: [server.connect(protocol) for server in both] for name in "AB"}
        for call in clients["A"]:
            call("FLUSHALL")
        history = []
        for line in lines:
            who, *command = shlex.split(line)
            history.append([who, *command])
            replies = [answer(call, who, command) for call in clients[who[0]]]
            findings.compare(command or ["(pushes)"], *replies, history[-8:])
        for call in clients["A"] + clients["B"]:
            call("QUIT")
    conclude(findings)


def answer(call, who, command):
    return replies_until_ping(call, command) if who.endswith("*") else call.ask(*command)
