"""Random commands get the same replies from Redis and from us, and leave the same keys behind.

For a longer search: tests/compat/run tests/compat/differential --seed=7 --rounds=1000
"""

from random import Random

import pytest

from harness.wire import Frame, to_bytes

from .comparison import dump, rebuild, replies_until_ping
from .grammar import SETUP, random_command
from .replies import settle

STEPS_PER_ROUND = 60
MISSING = Frame("_", None)
SCRIPTS = [
    "return {redis.call(unpack(ARGV))}",
    "local reply = redis.pcall(unpack(ARGV)) return {reply, type(reply)}",
]


def name_of(command):
    return command[0].upper()


class Direct:
    def __init__(self, random):
        self.commands = self.sent = [random_command(random, may_block=True)]

    def replies(self, call):
        """One comparable reply for each of `self.commands`."""
        return [settle(name_of(self.commands[0]), call.ask(*self.sent[0]))]


class InScript:
    def __init__(self, random):
        self.commands = [random_command(random, may_block=False)]
        evaluate = "EVAL" if random.random() < 0.9 else "EVAL_RO"
        self.sent = [[evaluate, random.choice(SCRIPTS), 0, *self.commands[0]]]

    def replies(self, call):
        reply = call.ask(*self.sent[0])
        if reply.kind != "*" or not reply.body:
            return [reply]
        return [Frame("*", (settle(name_of(self.commands[0]), reply.body[0]), *reply.body[1:]))]


class InTransaction:
    def __init__(self, random):
        queued = [random_command(random, may_block=False) for _ in range(random.randint(1, 3))]
        self.commands = self.sent = [["MULTI"], *queued, ["EXEC"]]

    def replies(self, call):
        *replies, outcome = [call.ask(*command) for command in self.sent]
        if not isinstance(outcome.body, tuple):
            return [*replies, outcome]
        results = iter(outcome.body)
        for n, command in enumerate(self.sent[:-1]):
            if replies[n] == Frame("+", b"QUEUED"):
                replies[n] = settle(name_of(command), next(results, MISSING))
        return [*replies, Frame(outcome.kind, tuple(results))]


def reproduction(step, keys):
    named = {to_bytes(word) for command in step.commands for word in command}
    for key in sorted(named & keys.keys()):
        yield from rebuild(key, keys[key])
    yield from step.sent


def play_round(random, calls, listeners, findings):
    """Ends at the first difference, since all that follows might only be its echo."""
    for call in calls:
        for command in [["UNWATCH"], ["FLUSHALL"], ["SELECT", 0], *SETUP]:
            call(*command)
    for listener in listeners:
        replies_until_ping(listener)
    keys = dump(calls[0])

    for _ in range(STEPS_PER_ROUND):
        step = random.choice([Direct, Direct, InScript, InTransaction])(random)
        how = list(reproduction(step, keys))
        replies = zip(step.commands, *map(step.replies, calls), strict=True)
        if not all(findings.compare(*compared, how) for compared in replies):
            return

        suspect = step.commands[len(step.commands) // 2]
        if listeners:
            heard = map(replies_until_ping, listeners)
            findings.compare(suspect, *heard, [*how, ["(notifications)"]])
        keys, our_keys = map(dump, calls)
        if keys != our_keys:
            for key in keys.keys() | our_keys.keys():
                states = (side.get(key, MISSING) for side in (keys, our_keys))
                findings.compare(suspect, *states, [*how, ["(state-of)", key]])
            return


@pytest.mark.timeout(0)  # --rounds sets the length; every read has its own timeout
@pytest.mark.parametrize(
    ("protocol", "notifications"),
    [(2, False), (3, False), (2, True)],
    ids=["resp2", "resp3", "notifications"],
)
def test_random_commands(both, findings, pytestconfig, protocol, notifications):
    seed, rounds = pytestconfig.getoption("seed"), pytestconfig.getoption("rounds")
    print(replay := f"--seed={seed} --rounds={rounds}")
    calls = [server.connect(protocol) for server in both]
    listeners = [server.connect() for server in both if notifications]
    for listener in listeners:
        assert listener("CONFIG", "SET", "notify-keyspace-events", "KEA") == "OK"
        listener("PSUBSCRIBE", "__key*")

    for number in range(rounds):
        play_round(
            Random(f"{seed}/{protocol}/{notifications}/{number}"), calls, listeners, findings
        )
    if findings.by_kind:
        pytest.fail(f"{replay}\n{findings.report()}", pytrace=False)


def test_a_server_that_answers_differently_is_caught(servers, findings):
    calls = [servers.redis().connect(), servers.redis("--rename-command", "HLEN", "SIZE").connect()]
    rounds = (Random(number) for number in range(100))
    while not findings.by_kind:
        play_round(next(rounds), calls, [], findings)
    assert "HLEN" in findings.report().upper()
