"""What random commands cannot reach: Lua itself, and conversations with state."""

import shlex
from pathlib import Path

import pytest

from .comparison import replies_until_ping


def paragraphs(name):
    """The file's lines in groups, without comments."""
    for paragraph in Path(__file__).with_name(name).read_text().split("\n\n"):
        if lines := [line for line in paragraph.splitlines() if not line.startswith("#")]:
            yield lines


def conclude(findings):
    if findings.by_kind:
        pytest.fail(findings.report(), pytrace=False)


@pytest.mark.parametrize("protocol", [2, 3])
def test_scripts(both, findings, protocol):
    calls = [server.connect(protocol) for server in both]
    for lines in paragraphs("scripts.txt"):
        for source in lines:
            command = ["EVAL", source, 1, "k", "7", "text"]
            for call in calls:
                call("FLUSHALL")
            findings.compare(command, *(call.ask(*command) for call in calls), [command])
    conclude(findings)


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
