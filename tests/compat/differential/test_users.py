"""The same users file gives the same rights, and the same refusals, on Redis and here."""

import re
import shutil
from pathlib import Path
from random import Random

import pytest

from harness import Error

from .grammar import random_command
from .test_written_cases import conclude, converse

USERS = Path(__file__).with_name("users.acl")


@pytest.fixture
def users_file(tmp_path):
    return Path(shutil.copy(USERS, tmp_path))


@pytest.fixture
def both(servers, users_file):
    return servers.redis("--aclfile", users_file), servers.leasehold("--users-file", users_file)


@pytest.mark.parametrize("protocol", [2, 3])
def test_conversations(both, findings, protocol):
    converse(both, findings, "users.txt", protocol)


def test_random_commands_need_the_same_rights(both, findings, pytestconfig):
    random, calls = Random(pytestconfig.getoption("seed")), [server.connect() for server in both]
    verdicts = set()
    for _ in range(40 * pytestconfig.getoption("rounds")):
        command = random_command(random, may_block=True)
        # Here a flush needs the right to write every key.
        users = ["reader", "writer"] if "FLUSH" in command[0].upper() else ["team"] * 2
        asked = ["ACL", "DRYRUN", random.choice([*users, "reader", "writer"]), *command]
        theirs, ours = (call.ask(*asked) for call in calls)
        # Redis's `%R~*` does not match the empty name.
        if not is_ill_formed(command) and "" not in command:
            findings.compare(asked, theirs, ours, [asked])
            verdicts.add(ours.body.split()[-1])
    conclude(findings)
    assert {b"OK", b"key", b"command", b"channel"} <= verdicts


def is_ill_formed(command):
    """With a wrong count Redis checks no key at all. Neither server would run it."""
    places = {"LMPOP": 1, "ZMPOP": 1, "BLMPOP": 2, "BZMPOP": 2, "ZINTERSTORE": 2}
    place = places.get(command[0].upper())
    if place is None or len(command) < place + 2:
        return False
    return str(command[place]) not in map(str, range(1, len(command) - place))


def test_commands_are_in_the_same_categories(both):
    redis, ours = (server.connect() for server in both)
    assert ours("ACL", "CAT") == [*redis("ACL", "CAT"), b"lock"]

    def commands(call, *categories):
        return {name for category in categories for name in call("ACL", "CAT", category)}

    shared = commands(redis, "fast", "slow") & commands(ours, "fast", "slow") - {b"cluster"}
    assert len(shared) > 130
    for category in redis("ACL", "CAT"):
        assert commands(ours, category) & shared == commands(redis, category) & shared, category


def test_a_file_that_redis_has_saved_may_name_any_of_its_commands(both, users_file):
    redis, ours = (server.connect() for server in both)
    rules = [b"-" + name for name in redis("COMMAND", "LIST")]
    assert redis("ACL", "SETUSER", "strict", "on", "+@all", *rules) == "OK"
    assert redis("ACL", "SAVE") == "OK"
    assert "user strict" in users_file.read_text()
    assert ours("ACL", "LOAD") == "OK"
    assert ours("ACL", "LIST") == redis("ACL", "LIST")


def test_a_connection_must_log_in_when_default_is_off(servers, users_file):
    users_file.write_text("user default off\nuser team on >x +@all\n")
    both = servers.redis("--aclfile", users_file), servers.leasehold("--users-file", users_file)
    redis, ours = (server.connect() for server in both)
    for line in ["PING", "AUTH x", "HELLO 2", "ACL WHOAMI", "AUTH team x", "PING", "RESET", "PING"]:
        assert ours(*line.split()) == redis(*line.split()), line


def test_the_log_has_the_same_entries(both):
    def entries(server):
        call, root = server.connect(), server.connect(3)
        call("AUTH", "team", "wrong")
        call("AUTH", "team", "old")
        for line in ["GET k", "INFO", "GET k", "PUBLISH c m", "MULTI", "GET k", "DISCARD"]:
            call(*line.split())
        assert isinstance(call("EVAL", "redis.call('GET', 'k')", 0), Error)
        for entry in root("ACL", "LOG"):
            assert re.search(rb"^id=\d+ addr=127.* user=(team|default) ", entry[b"client-info"])
            varying = (b"age", b"client", b"timestamp")
            yield {k: type(v) if k.startswith(varying) else v for k, v in entry.items()}

    theirs, ours = (list(entries(server)) for server in both)
    assert ours == theirs and len(ours) == 6


def test_generated_passwords_have_the_same_form(both):
    for bits in [[], [1], [5], [4096]]:
        theirs, ours = (server.connect()("ACL", "GENPASS", *bits) for server in both)
        assert re.fullmatch(b"[0-9a-f]{%d}" % len(theirs), ours)
