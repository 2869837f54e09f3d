"""redis-cli with arguments, from a pipe and on a terminal, and redis-benchmark."""

import os
import pty
import select
import subprocess
import termios

import pytest

from harness import PATIENCE, run, wait_until


@pytest.fixture
def cli(server):
    return lambda *args, **options: run("redis-cli", "-p", server.port, *args, **options)


@pytest.mark.parametrize("protocol", ["-2", "-3"])
def test_arguments(cli, protocol):
    def reply(command):
        return cli(protocol, "--no-raw", *command.split()).strip()

    assert reply("SET job first NX PX 600000") == "OK"
    assert reply("SET job second NX PX 600000") == "(nil)"
    assert reply("SET job first IFEQ first EX 1800") == "OK"
    assert 600 < int(reply("TTL job").removeprefix("(integer) ")) <= 1800
    assert reply("DELEX job IFEQ second") == "(integer) 0"
    assert reply("GET job") == '"first"'
    assert reply("DELEX job IFEQ first") == "(integer) 1"
    assert reply("SET job second NX PX 600000") == "OK"


def test_piped_lines(cli):
    lines = 'set job "two words" nx ex 600\nset job other nx\nget job\ndel job\nexists job\n'
    assert cli(input=lines).splitlines() == ["OK", "", "two words", "1", "0"]


def test_pipe_mode_with_inline_commands(cli, call):
    lines = "".join(f"SET job:{n} owner NX EX 600\r\n" for n in range(500))
    assert "errors: 0, replies: 500" in cli("--pipe", input=lines)
    assert call("DBSIZE") == 500


def test_scan_and_eval(cli, call, tmp_path):
    call("MSET", "job:1", "a", "job:2", "b", "other", "c")
    assert sorted(cli("--scan", "--pattern", "job:*").split()) == ["job:1", "job:2"]
    script = tmp_path / "owns.lua"
    script.write_text("return redis.call('GET', KEYS[1]) == ARGV[1]\n")
    assert cli("--eval", script, "job:1", ",", "a") == "1\n"


def test_a_terminal_shows_hints_from_command_docs(server, call):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 300))
    env = {**os.environ, "TERM": "xterm", "REDISCLI_HISTFILE": os.devnull}
    command = ["redis-cli", "-p", str(server.port)]
    process = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=env)
    screen = bytearray()

    def shows(text):
        while select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 65536))
        return text in screen

    def enter(keys, expected):
        screen.clear()
        os.write(ours, keys)
        wait_until(lambda: shows(expected), f"{expected} on the terminal")

    prompt = b":%d> " % server.port
    try:
        enter(b"", prompt)
        enter(b"set ", b"key value")
        enter(b"job me nx\r", b"OK")
        assert call("GET", "job") == b"me"
        # redis-cli has built-in hints too, but for Redis's commands alone.
        if b"leasehold_version" in call("INFO", "server"):
            wait_until(lambda: shows(b"OK") and prompt in screen.split(b"OK")[-1], "the prompt")
            enter(b"delifeq ", b"key value")
    finally:
        process.kill()
        process.wait(PATIENCE)
        os.close(ours)
        os.close(theirs)


def test_redis_benchmark(server, call):
    tests = ["PING_INLINE", "PING_MBULK", "SET", "GET", "INCR"]
    flags = ["-p", server.port, "-n", 200, "-c", 4, "--csv", "-t", ",".join(tests)]
    rows = run("redis-benchmark", *flags).splitlines()[1:]
    assert [row.split(",")[0].strip('"') for row in rows] == tests
    assert call("GET", "counter:__rand_int__") == b"200"
