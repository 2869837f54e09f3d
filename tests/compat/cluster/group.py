"""A formed group of three, and client programs that compete for one lock on it."""

import base64
import itertools
import json
import os
import secrets
import subprocess
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from harness import PATIENCE, command_for, run, wait_until

NAMES = "abc"
HERE = Path(__file__).parent


def member_flags(home, peers):
    """The flags of each member, given their peer addresses."""
    secret = home / "secret"
    secret.write_text(secrets.token_hex(16))
    cluster = ",".join(f"{name}={peer}" for name, peer in zip(NAMES, peers, strict=True))
    shared = [f"--cluster={cluster}", f"--cluster-secret-file={secret}"]
    return [[f"--node={name}", f"--unix-socket={home / name}", *shared] for name in NAMES]


def start_members(servers, home, *flags, program=None):
    """Three members on loopback ports, not yet formed."""
    peers = [f"127.0.0.1:{servers.free_port()}" for _ in NAMES]
    return [
        servers.leasehold(*own, "--http-port=0", *flags, program=program)
        for own in member_flags(home, peers)
    ]


def peer_entry(member):
    """Its NAME=HOST:PORT in --cluster."""
    flags = dict(flag.partition("=")[::2] for flag in member.flags)
    entries = flags["--cluster"].split(",")
    return next(entry for entry in entries if entry.startswith(flags["--node"] + "="))


def http_address(member):
    return member.log().rsplit("the status page is at ", 1)[1].split("/")[2]


def http_get(member, path, login=None):
    """The status and the body. `login` is USER:PASSWORD."""
    headers = {"Authorization": b"Basic " + base64.b64encode(login.encode())} if login else {}
    with closing(HTTPConnection(http_address(member), timeout=PATIENCE)) as connection:
        connection.request("GET", path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read()


def await_ready(member):
    wait_until(lambda: http_get(member, "/readyz")[0] == 200, "/readyz")


def cluster_tool(member, *words):
    """Runs `leasehold cluster`, which may fail."""
    command = [os.environ["LEASEHOLD_BIN"], "cluster", *words, "--url", member.url, "--timeout=30s"]
    return subprocess.run(command, capture_output=True, text=True, timeout=2 * PATIENCE)


def refusal_to_start(member):
    """What a member that must not start says."""
    command = [member.program, f"--port={member.port}", f"--dir={member.dir}", *member.flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, env={})
    assert done.returncode == 1, done
    return done.stderr


class Group:
    """The test itself reaches the members by their Unix sockets, which no partition cuts."""

    def __init__(self, servers, home, members, password=None):
        self.password = password
        self.servers, self.home, self.members = servers, home, members
        self.outputs = []
        url = f"unix://{home / NAMES[0]}"
        login = [f"--password={password}"] if password else []
        run(os.environ["LEASEHOLD_BIN"], "cluster", "init", "--url", url, "--timeout=30s", *login)
        self.token = self.insist(members[0], "LOCK.ACQUIRE", "kept", "test", 86_400_000)

    def name(self, member):
        return NAMES[self.members.index(member)]

    def call(self, member, *command):
        path = str(self.home / self.name(member))
        options = {"socket_timeout": PATIENCE, "retry": Retry(NoBackoff(), 0)}
        with redis.Redis(unix_socket_path=path, password=self.password, **options) as client:
            return client.execute_command(*command)

    def insist(self, member, *command):
        def attempt():
            with suppress(redis.ConnectionError, redis.exceptions.ClusterDownError):
                return self.call(member, *command)

        return wait_until(attempt, command)

    def others(self, *members):
        return [member for member in self.members if member not in members]

    def leader(self, among=None):
        def leads(member):
            return self.insist(member, "INFO", "cluster")["cluster_role"] == "leader"

        return wait_until(lambda: next(filter(leads, among or self.members), None), "a leader")

    def follower(self):
        return self.others(self.leader())[0]

    def await_whole(self):
        """Every member serves, and the leader hears from each."""

        def is_whole():
            done = cluster_tool(self.leader(), "status", "--json")
            members = json.loads(done.stdout)["members"] if done.returncode == 0 else []
            return members and all(each["in_touch"] and each["behind"] < 20 for each in members)

        for member in self.members:
            self.insist(member, "EXISTS", "kept")
        wait_until(is_whole, "every member to catch up")

    def start_workers(self, addresses, sentinels):
        for program, *args in [
            ("python_worker.py", "sentinel", *sentinels),
            ("python_worker.py", "direct", *addresses),
            ("ioredis_worker.cjs", *sentinels),
        ]:
            self.outputs.append(self.home / f"holds-{len(self.outputs)}")
            with self.outputs[-1].open("w") as output:
                command = command_for(HERE / program, *args)
                worker = self.servers.enter_context(subprocess.Popen(command, stdout=output))
            self.servers.callback(worker.kill)
        self.await_progress()

    def holds(self):
        """For each worker, the times that it held the lock. Its last line may be half written."""
        lines = [output.read_text().split("\n")[:-1] for output in self.outputs]
        return [list(map(json.loads, worker)) for worker in lines]

    def await_progress(self):
        goals = [len(holds) + 3 for holds in self.holds()]
        wait_until(
            lambda: all(len(h) >= goal for h, goal in zip(self.holds(), goals, strict=True)),
            "every worker to get the lock",
        )

    def check(self):
        """No lock was held twice, and none was lost."""
        self.await_progress()
        holds = sorted(itertools.chain(*self.holds()), key=lambda hold: hold["began"])
        assert not [hold for hold in holds if hold["lost"]]
        in_time = [hold for hold in holds if hold["began"] < hold["ended"]]
        for earlier, later in itertools.pairwise(in_time):
            assert earlier["ended"] <= later["began"]
        self.check_kept()

    def check_kept(self):
        """The lock from the start is still held, and tokens have not fallen."""
        for member in self.members:
            assert self.insist(member, "LOCK.CHECK", "kept", "test")[0] == self.token
        name = secrets.token_hex(8)
        assert self.insist(self.members[0], "LOCK.ACQUIRE", name, "test", 60_000) > self.token
