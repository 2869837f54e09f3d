"""The runbook of docs/cluster.md, with its own commands, on machines that have its addresses."""

import os
import re
import secrets
import subprocess
import textwrap

import pytest

from harness import PATIENCE, Connection, wait_until
from operations.manual import page

from .namespaces import add_namespace, enter_new_namespace, ip, needs_root

pytestmark = needs_root

START_WAIT = os.environ.get("LEASEHOLD_RUNBOOK_WAIT", "1s")


def commands(heading):
    """The shell blocks under a heading."""
    section = page("cluster.md").split(f"# {heading}\n")[1].split("\n#")[0]
    return [textwrap.dedent(text) for text in re.findall(r"```sh\n(.*?) *```", section, re.DOTALL)]


class Machine:
    def __init__(self, servers, hub, home, host, secret):
        self.servers, self.host, self.home = servers, host, home / host
        self.namespace = add_namespace(servers)
        link = f"link add m{host} up master switch type veth peer name eth0 netns {self.namespace}"
        ip(hub, link)
        ip(self.namespace, f"address add {host}/16 dev eth0", "link set eth0 up")
        self.home.mkdir()
        self.data = self.home / "leasehold-data"
        (self.home / "password").write_text("sesame\n")
        (self.home / "secret").write_text(secret)
        self.install(os.environ["LEASEHOLD_BIN"])

    def install(self, binary):
        (self.home / "leasehold").unlink(missing_ok=True)
        (self.home / "leasehold").symlink_to(binary)

    def shell(self, script, **options):
        command = ["ip", "netns", "exec", self.namespace, "bash", "-ec", script]
        env = {"PATH": f"{self.home}:{os.environ['PATH']}"}
        return subprocess.Popen(command, cwd=self.home, env=env, text=True, **options)

    def attempt(self, script):
        """What it printed, or None if it failed."""
        with self.shell(commands("Runbook")[0] + script, stdout=subprocess.PIPE) as shell:
            output = shell.communicate(timeout=4 * PATIENCE)[0]
        return output if shell.returncode == 0 else None

    def run(self, script):
        output = self.attempt(script)
        assert output is not None, script
        print(output)
        return output

    def start(self, command, name):
        self.command = re.sub(r"--node \w", f"--node {name}", command)
        self.start_again()

    def start_again(self):
        self.process = self.servers.enter_context(self.shell(f"exec {self.command}"))
        self.servers.callback(self.process.kill)
        wait_until(lambda: self.attempt(f"echo >/dev/tcp/{self.host}/6379") == "", "a listener")

    def stop(self):
        self.process.terminate()
        assert self.process.wait(PATIENCE) == 0

    def call(self, *command):
        with Connection(6379, host=self.host) as call:
            assert call("AUTH", "sesame") == "OK"
            return call(*command)


@pytest.fixture
def machine(servers, tmp_path):
    hub, secret = enter_new_namespace(servers), secrets.token_hex(32)
    ip(hub, "link add switch up type bridge", "address add 10.0.9.9/16 dev switch")
    return lambda host: Machine(servers, hub, tmp_path, host, secret)


def form(machine, binary=None):
    """The three members, and the token of a lock that they hold."""
    start, init = commands("Forming a group")
    members = [machine(f"10.0.0.{number}") for number in (1, 2, 3)]
    for member, name in zip(members, "abc", strict=True):
        member.install(binary or os.environ["LEASEHOLD_BIN"])
        member.start(start, name)
    members[0].run(init + "leasehold ping --wait 30s")
    return members, members[0].call("LOCK.ACQUIRE", "kept", "me", 3_600_000)


def assert_kept(members, token):
    for member in members:
        member.run(f"leasehold ping --wait 30s --url redis://{member.host}")
        assert member.call("LOCK.CHECK", "kept", "me")[0] == token


def test_replace_a_member(machine):
    (a, b, c), token = form(machine)
    start, add = commands("Replace a member")
    c.process.kill()
    new = machine("10.0.0.4")
    new.start(start, "c")
    assert "10.0.0.4:7379" in a.run(add)
    assert_kept([a, b, new], token)


def test_move_all_members(machine):
    old, token = form(machine)
    start, check = commands("Move all members")
    new = [machine(f"10.0.1.{number}") for number in (1, 2, 3)]
    for member in old:
        member.stop()
    for before, after, name in zip(old, new, "abc", strict=True):
        before.data.rename(after.data)
        after.start(start, name)
    wait_until(lambda: "10.0.0." not in (new[0].attempt(check) or "10.0.0."), "the new addresses")
    assert_kept(new, token)


def test_upgrade(machine, first_release):
    members, token = form(machine, first_release)
    (check,) = commands("Upgrade")
    for member in members:
        member.stop()
        member.install(os.environ["LEASEHOLD_BIN"])
        member.start_again()
        wait_until(lambda m=member: m.attempt(check), "a whole group")
    wait_until(lambda: "The group has version 2" in (members[0].attempt(check) or ""), "the rise")
    assert_kept(members, token)


def test_recover_from_a_lost_majority(machine):
    members, token = form(machine)
    verify, restore, init = commands("Recover from a lost majority")
    members[0].run("leasehold cluster transfer a")
    for member in members:
        member.stop()
    for member in members[1:]:
        member.data.rename(member.home / "lost")
    assert "Last entry" in members[0].run(verify)
    members[0].run(restore.replace("60s", START_WAIT))
    for member in members:
        member.start_again()
    members[0].run(init)
    assert_kept(members, token)
    assert members[1].call("LOCK.ACQUIRE", "new", "me", 1000) > token
