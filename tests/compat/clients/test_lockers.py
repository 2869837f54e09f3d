"""Every client that the suite installs takes locks on one server."""

import re

import pytest

from harness import REPOSITORY

from .remote import CLIENTS, EVERY_MODE, Lockers


@pytest.mark.parametrize("mode", ["plain", "cluster"])
def test_one_server_with_a_password(servers, mode):
    server = servers.leasehold("--password=word", *["--cluster-mode"] * (mode == "cluster"))
    lockers = Lockers(servers, mode, [server.port], "word")
    lockers.trade()
    call = server.connect()
    call("AUTH", "word")
    assert sorted(call("KEYS", "*")) == sorted(name.encode() for name in lockers.held)


def test_the_page_says_which_modes_each_client_is_run_in():
    page = (REPOSITORY / "docs/libraries.md").read_text().split("\n## Clients\n")[1]
    rows = [row.strip("| ").split(" | ") for row in re.findall(r"^\|.*", page, re.MULTILINE)]
    shown = {
        name: tuple(m for m, cell in zip(EVERY_MODE, cells, strict=False) if cell.startswith("Run"))
        for name, _version, *cells in rows[2:]
    }
    for client in CLIENTS:
        assert shown[client.name.replace("-5", " 5")] == client.modes
