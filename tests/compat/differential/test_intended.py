"""The list of intended differences is true, and is the one that the docs show."""

import re
import shlex

import pytest

from harness import REPOSITORY

from .intended import DIFFERENCES
from .replies import show

HEADING = "| Difference | Example |\n|---|---|\n"


@pytest.mark.parametrize("difference", DIFFERENCES, ids=lambda difference: difference.example)
def test_the_example_differs_as_stated(servers, difference):
    def last_reply(server):
        call = server.connect()
        *setup, example = map(shlex.split, difference.example.split("; "))
        for command in setup:
            call(*command)
        return show(call.ask(*example))

    ours = last_reply(servers.leasehold())
    assert re.search(difference.ours, ours)
    assert ours != last_reply(servers.redis())


def test_the_docs_show_the_list():
    table = HEADING + "".join(difference.row() for difference in DIFFERENCES)
    page = (REPOSITORY / "docs/differences.md").read_text()
    assert f"\n{table}\n" in page, f"docs/differences.md should hold this table:\n\n{table}"
