"""Directories that an earlier release's members wrote open whole."""

import itertools
import os
import shutil

import pytest

from harness import REPOSITORY, Connection, Server, wait_until

from .group import NAMES
from .namespaces import enter_new_namespace, needs_root

FORMAT_1, FORMAT_2 = (
    REPOSITORY / "tests/fixtures" / f for f in ["format-1-group", "format-2/group"]
)
# The directories store these addresses.
HOSTS = {name: f"127.0.1.{number}" for number, name in enumerate(NAMES, 1)}

pytestmark = needs_root


def start_copy(servers, home, fixture, name):
    home.mkdir()
    (home / "secret").write_text("a secret that is long enough")
    cluster = ",".join(f"{name}={host}:7379" for name, host in HOSTS.items())
    flags = [f"--node={name}", f"--cluster={cluster}", f"--cluster-secret-file={home / 'secret'}"]
    flags.append(f"--bind={HOSTS[name]}")
    member = Server(os.environ["LEASEHOLD_BIN"], flags, "listening on", 6379, home, HOSTS[name])
    shutil.copytree(fixture / name, member.dir, dirs_exist_ok=True)
    servers.callback(member.close)
    member.start()
    return member


def flatten(reply):
    """A reply as one line of words."""
    if isinstance(reply, list):
        return " ".join(map(flatten, reply))
    if isinstance(reply, bytes):
        return repr(reply)[2:-1]
    return "nil" if reply is None else str(reply)


def read_through(member, commands):
    """Every reply, or None if an election got in the way."""
    try:
        with Connection(member.port, host=member.host) as call:
            replies = [flatten(call(*command.split())) for command in commands]
    except ConnectionError:
        return None
    return None if any("CLUSTERDOWN" in reply for reply in replies) else replies


def assert_whole(member, fixture):
    lines = (fixture / "expected.txt").read_text().splitlines()
    commands, values = zip(*(line.split(" => ") for line in lines), strict=True)
    replies = wait_until(lambda: read_through(member, commands), "the group to serve")
    for command, value, reply in zip(commands, values, replies, strict=True):
        start = value.removesuffix("...")
        assert (reply if start == value else reply[: len(start)]) == start, command


@pytest.mark.parametrize("fixture", [FORMAT_1, FORMAT_2], ids=["format-1", "format-2"])
@pytest.mark.parametrize("first", list(itertools.combinations(NAMES, 2)), ids="".join)
def test_any_majority_serves_and_the_rest_follows(servers, tmp_path, fixture, first):
    enter_new_namespace(servers)
    members = [start_copy(servers, tmp_path / name, fixture, name) for name in first]
    assert_whole(members[0], fixture)

    (last,) = set(NAMES) - set(first)
    members.append(start_copy(servers, tmp_path / last, fixture, last))
    for member in members:
        assert_whole(member, fixture)

    # What this version has added to the files opens too.
    for member in members:
        member.kill()
    for member in members[1:]:
        member.start()
    assert_whole(members[-1], fixture)


def test_format_2_keeps_the_history_and_the_settings(servers, tmp_path):
    enter_new_namespace(servers)
    members = [start_copy(servers, tmp_path / name, FORMAT_2, name) for name in NAMES]
    commands = ["SELECT 2", "LOCK.HISTORY", "CONFIG GET notify-keyspace-events"]
    _, history, events = wait_until(lambda: read_through(members[0], commands), "the group")
    assert history.count("owner victim") == history.count("reason stuck") == 2
    assert events == "notify-keyspace-events xE"
