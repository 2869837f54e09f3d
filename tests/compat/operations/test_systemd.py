"""The units in systemd/ are valid, and the server and the job do what they expect."""

import configparser
import os
import shlex
import socket
import subprocess
import time

import pytest

from harness import PATIENCE, REPOSITORY, run, wait_until

UNITS = REPOSITORY / "systemd"


def unit_text(name):
    return (UNITS / name).read_text().replace("/usr/local/bin/leasehold", binary())


def binary():
    return os.path.realpath(os.environ["LEASEHOLD_BIN"])


def service(name):
    parser = configparser.ConfigParser(interpolation=None)
    parser.read_string(unit_text(name))
    return parser["Service"]


def verify(folder):
    """Its exit status overlooks a misspelt setting, so any output is a finding."""
    command = ["systemd-analyze", "verify", *sorted(folder.iterdir())]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    return done.returncode, done.stdout + done.stderr


def test_systemd_finds_nothing_wrong_and_would_find_a_mistake(tmp_path):
    for unit in UNITS.iterdir():
        (tmp_path / unit.name).write_text(unit_text(unit.name))
    assert verify(tmp_path) == (0, "")
    timer = tmp_path / "nightly-report.timer"
    timer.write_text(timer.read_text().replace("AccuracySec", "Accuracy"))
    assert "Accuracy" in verify(tmp_path)[1]


@pytest.fixture
def start_service(servers, tmp_path):
    """Starts the server as its unit does. Gives the process, and a reader of its notifications."""
    unit = service("leasehold.service")
    assert unit["Type"] == "notify"
    manager = servers.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    manager.bind(str(tmp_path / "notify"))
    manager.settimeout(PATIENCE)

    def start(**variables):
        name, _ = unit["Environment"].split("=")
        env = {name: tmp_path / "data", "NOTIFY_SOCKET": tmp_path / "notify"}
        env |= {f"LEASEHOLD_{name}": str(value) for name, value in variables.items()}
        command = shlex.split(unit["ExecStart"])
        process = servers.enter_context(subprocess.Popen(command, env=env))
        servers.callback(process.kill)
        return process, lambda: manager.recv(4096).decode().splitlines()

    return start


def test_it_is_ready_once_it_serves_and_reloads_and_stops_cleanly(start_service, servers, tmp_path):
    port, password = servers.free_port(), tmp_path / "password"
    password.write_text("old")
    began = time.monotonic()
    server, notification = start_service(LISTEN_PORT=port, START_WAIT="2s", PASSWORD_FILE=password)
    seen = [notification()]
    while "READY=1" not in seen[-1]:
        seen.append(notification())
    assert time.monotonic() - began >= 2
    assert seen[0][0].startswith("STATUS=not serving: waiting")
    assert seen[-1] == ["STATUS=serving", "READY=1"]
    assert (tmp_path / "data").is_dir()

    def ping(word):
        command = [binary(), "ping", f"--url=redis://:{word}@127.0.0.1:{port}"]
        return subprocess.run(command, capture_output=True, timeout=PATIENCE).returncode == 0

    assert ping("old")
    password.write_text("new")
    run(
        *shlex.split(
            service("leasehold.service")["ExecReload"].replace("$MAINPID", str(server.pid))
        )
    )
    wait_until(lambda: ping("new"), "the new password")
    server.terminate()
    assert server.wait(PATIENCE) == 0


def test_a_member_that_waits_to_be_formed_has_started(start_service, servers, tmp_path):
    (tmp_path / "secret").write_text("a secret that is long enough")
    _, notification = start_service(
        LISTEN_PORT=0,
        NODE="a",
        CLUSTER=f"a=127.0.0.1:{servers.free_port()}",
        CLUSTER_SECRET_FILE=tmp_path / "secret",
    )
    status, ready = notification()
    assert status.startswith("STATUS=not serving") and ready == "READY=1"


def test_the_timers_job_is_the_cron_recipes():
    line = (REPOSITORY / "docs/recipes/crontab").read_text().splitlines()[-1]
    assert shlex.split(service("nightly-report.service")["ExecStart"])[1:] == line.split()[6:]
