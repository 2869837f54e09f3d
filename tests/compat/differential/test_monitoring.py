"""The same requests give the same counts, slow log and MONITOR lines, apart from times."""

import re
import shlex

import pytest

from .replies import show

REQUESTS = [
    "SET k v",
    "GET k",
    "MGET k none k",
    "EXISTS k none",
    "HGETALL none",
    "TTL k",
    "LPUSH k x",
    "GET",
    "NOSUCH",
    "CLIENT SETNAME worker",
    "AUTH nobody secret",
    "EVAL \"redis.pcall('get', 'k') return redis.call('strlen', 'k')\" 0",
    "EVAL \"return redis.error_reply('HELD by another')\" 0",
    "SELECT 2",
    'ECHO "\a\b\t\r\n\\\\ \' \\" \x7f é"',
    "CONFIG GET port",
]
TRANSACTION = ["MULTI", "SET k v", "INCR k", "EXEC"]


def send(call, requests):
    for request in requests:
        call(*shlex.split(request))


def test_the_counts(both):
    def counts(server):
        call = server.connect()
        assert call("CONFIG", "RESETSTAT") == "OK"
        send(call, REQUESTS + TRANSACTION)
        text = call("INFO", "all").decode()
        commands = re.findall(r"cmdstat_(.*?),usec=.*(rejected_calls=\d+,failed_calls=\d+)", text)
        totals = "errorstat_.*|keyspace_hits|keyspace_misses|total_error_replies"
        # Redis counts a command once it has run, and we as it starts.
        commands = {row for row in commands if not row[0].startswith(("info", "config|reset"))}
        return commands, set(re.findall(rf"(?m)^(?:{totals}):\S+", text))

    theirs, ours = map(counts, both)
    assert ours == theirs and len(ours[0]) > 12 and len(ours[1]) > 5


@pytest.mark.parametrize("protocol", [2, 3])
def test_the_slow_log(both, protocol):
    def entries(server):
        call = server.connect(protocol)
        assert call("CONFIG", "SET", "slowlog-log-slower-than", 0) == "OK"
        assert call("SLOWLOG", "RESET") == "OK"
        # Redis also logs the commands of a script, each by itself.
        send(call, [request for request in REQUESTS if "redis.call" not in request])
        call("DEL", "x" * 129, *range(40))
        log = call("SLOWLOG", "GET", -1)
        assert call("SLOWLOG", "LEN") == len(log) + 1
        for number, time, micros, words, address, name in log:
            assert time > 1e9 and micros >= 0
            assert address.decode() == "{}:{}".format(*call.socket.getsockname())
            yield log[0][0] - number, words, name

    theirs, ours = (list(entries(server)) for server in both)
    assert ours == theirs and len(ours) > 12


@pytest.mark.parametrize("protocol", [2, 3])
def test_monitor(both, protocol):
    def lines(server):
        call, monitor = server.connect(), server.connect(protocol)
        assert monitor("MONITOR") == "OK"
        send(call, [*REQUESTS, *TRANSACTION, "ECHO end"])
        while "end" not in (line := show(monitor.read_frame())):
            yield re.sub(r"^\+\d{10}\.\d{6} |127\.0\.0\.1:\d+", "", line)

    theirs, ours = (list(lines(server)) for server in both)
    assert ours == theirs and len(ours) > 15


def test_latency(both):
    for call in (server.connect() for server in both):
        assert call("CONFIG", "SET", "latency-monitor-threshold", 1) == "OK"
        call("EVAL", "local began = os.clock() repeat until os.clock() > began + 0.01", 0)
        assert call("CONFIG", "SET", "latency-monitor-threshold", 0) == "OK"
        [[time, latest, most]] = [
            row for event, *row in call("LATENCY", "LATEST") if event == b"command"
        ]
        assert time > 1e9 and most >= latest >= 1
        assert call("LATENCY", "HISTORY", "command")[-1] == [time, latest]
        assert call("LATENCY", "RESET", "command") == 1
