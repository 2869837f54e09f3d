"""The list of intended differences is true, and is the one that the docs show."""

import re
import shlex
from contextlib import suppress

import pytest

from harness import REPOSITORY

from .intended import DIFFERENCES
from .replies import show

HEADING = "| Difference | Example |\n|---|---|\n"


@pytest.mark.parametrize("difference", DIFFERENCES, ids=lambda difference: difference.example)
def test_the_example_differs_as_stated(servers, difference):
    *setup, example = map(shlex.split, difference.example.split("; "))
    leasehold, redis = servers.leasehold().connect(), servers.redis().connect()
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
