"""The list of intended differences is true, and is the one that the docs show."""

import re
import shlex
from contextlib import suppress

import pytest

from harness import REPOSITORY

from .comparison import replies_until_ping
from .intended import DIFFERENCES
from .replies import show

HEADING = "| Difference | Example |\n|---|---|\n"


def heard(server, subscribe, *commands):
    """What a subscriber is sent while another connection runs the commands."""
    subscriber, call = server.connect(), server.connect()
    subscriber(*subscribe)
    for command in commands:
        call(*command)
    return replies_until_ping(subscriber)


@pytest.mark.parametrize("difference", DIFFERENCES, ids=lambda difference: difference.example)
def test_the_example_differs_as_stated(servers, difference):
    *setup, example = map(shlex.split, difference.example.split("; "))
    both = servers.leasehold(), servers.redis()
    leasehold, redis = (server.connect() for server in both)
    if setup and setup[0][0] == "PSUBSCRIBE":
        ours, theirs = (heard(server, *setup, example) for server in both)
        assert re.search(difference.ours, show(ours)) and not theirs.body
        return
    for command in setup:
        assert leasehold(*command) == redis(*command)

    ours = leasehold.ask(*example)
    assert re.search(difference.ours, show(ours))
    redis.socket.settimeout(1)
    with suppress(TimeoutError):  # To block where we answer is to differ too.
        assert redis.ask(*example) != ours


def test_the_docs_show_the_list():
    table = HEADING + "".join(difference.row() for difference in DIFFERENCES)
    page = (REPOSITORY / "docs/differences.md").read_text()
    assert f"\n{table}\n" in page, f"docs/differences.md should hold this table:\n\n{table}"
