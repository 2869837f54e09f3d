"""Follows docs/moving-from-redis.md, against a real Redis and with clients at work."""

import itertools
import os
import re
import secrets
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from harness import PATIENCE, wait_until
from operations.manual import block

PAGE = "moving-from-redis.md"
PASSWORD = "open-sesame-4711"
LONG = 600  # seconds: outlasts any test


def connect(port):
    return redis.Redis("127.0.0.1", port, password=PASSWORD, retry=Retry(NoBackoff(), 0))


@contextmanager
def fleet(ports):
    """Workers that number invoices under a lock, at whichever server will let them."""
    numbered, stop = [], threading.Event()
    clients = {port: connect(port) for port in ports}

    def anywhere(step):
        """The port that served the step, and its result."""
        deadline = time.monotonic() + 2 * PATIENCE
        for port in itertools.cycle(ports):
            assert time.monotonic() < deadline, "no server takes writes"
            with suppress(redis.RedisError):
                return step(clients[port]), port
            time.sleep(0.03)

    def work(owner):
        def lock(client):
            return client.lock("invoices", timeout=LONG, blocking=False)

        deadline = time.monotonic() + 4 * PATIENCE
        while not stop.wait(0.01) and time.monotonic() < deadline:
            if anywhere(lambda client: lock(client).acquire(token=owner))[0]:
                # Two holders would read the same number.
                number = int(anywhere(lambda client: client.getex("number", persist=True))[0])
                _, port = anywhere(lambda client, next=number + 1: client.set("number", next))
                numbered.append((number, port))
                anywhere(lambda client: lock(client).do_release(owner))

    with ThreadPoolExecutor() as pool:
        workers = [pool.submit(work, owner) for owner in "abc"]
        try:
            yield numbered
        finally:
            stop.set()
        for worker in workers:
            worker.result()


@pytest.fixture
def launch(servers, tmp_path):
    """Starts a server by a command of the page, in a folder that stands for its machine."""

    def start(command, folder, port, **variables):
        path = f"{tmp_path / 'bin'}:{os.environ['PATH']}"
        env = {"PATH": path, "LEASEHOLD_LISTEN_PORT": str(port), "ADDRESS": "127.0.0.1"}
        log = folder / "log"
        with log.open("w") as output:
            options = {"cwd": folder, "env": env | variables, "stderr": output}
            process = subprocess.Popen(["bash", "-c", f"exec {command}"], **options)
        servers.callback(process.wait)
        servers.callback(process.kill)
        wait_until(lambda: "listening on" in log.read_text(), "the server to listen")

    return start


def to_one_server(servers, shell, launch, home, port):
    launch(block(PAGE, "leasehold --dir leasehold-data"), home, port)


def to_a_group(servers, shell, launch, home, port):
    members = ",".join(f"{name}=127.0.0.1:{servers.free_port()}" for name in "abc")
    # On a busy machine the members' handshakes need more than the default allows.
    settings = {"MEMBERS": members, "LEASEHOLD_ELECTION_TIMEOUT": "3s"}
    secret = secrets.token_hex(32)
    # The member with the copy is not the one that is asked to form the group.
    machines = [(home / "b", port), (home / "c", servers.free_port()), (home, servers.free_port())]
    for name, (folder, own_port) in zip("bca", machines, strict=True):
        folder.mkdir(exist_ok=True)
        (folder / "secret").write_text(secret)
        (folder / "password").write_text(PASSWORD)
        launch(block(PAGE, "--node"), folder, own_port, NAME=name, **settings)
    shell(block(PAGE, "cluster init"), NEW=f"redis://127.0.0.1:{port}", LEASEHOLD_TIMEOUT="30s")


@pytest.mark.parametrize("start_leasehold", [to_one_server, to_a_group])
def test_a_live_fleet_moves_with_no_second_holder_and_no_wait_for_a_ttl(
    start_old, start_leasehold, servers, shell, launch, tmp_path
):
    old, port = start_old("--requirepass", PASSWORD), servers.free_port()
    url = f"redis://:{PASSWORD}@127.0.0.1:{old.port}"
    (tmp_path / "password").write_text(f"{PASSWORD}\n")
    connect(old.port).set("number", 1)
    long_job = connect(old.port).lock("long-job", timeout=3600)
    assert long_job.acquire()

    with fleet([old.port, port]) as numbered:
        wait_until(lambda: len(numbered) > 20, "work on Redis")
        assert "No key stops the move" in shell(block(PAGE, "--check"), REDIS=url)
        shell(block(PAGE, "--freeze"), REDIS=url)
        start_leasehold(servers, shell, launch, tmp_path, port)
        wait_until(lambda: [at for _, at in numbered].count(port) > 20, "work to go on")

    numbers, ports = zip(*numbered, strict=True)
    assert list(numbers) == list(range(1, len(numbers) + 1))
    assert [at for at, _ in itertools.groupby(ports)] == [old.port, port]
    with pytest.raises(redis.ResponseError, match="NOREPLICAS"):
        long_job.reacquire()
    long_job.redis = connect(port)
    assert not connect(port).lock("long-job", timeout=LONG).acquire(blocking=False)
    assert long_job.reacquire()
    long_job.release()


def test_ping_says_what_answered(servers, shell):
    for server, product in [
        (servers.leasehold(), r"Leasehold [\d.]+"),
        (servers.redis(), r"Redis 8[\d.]+, not Leasehold"),
        (servers.redis(program="valkey-server"), r"Valkey 9[\d.]+, not Leasehold"),
    ]:
        assert shell(f"leasehold ping --url {server.url} 2>errors") == "PONG\n"
        assert re.fullmatch(
            rf"leasehold: 127.0.0.1:{server.port} is {product}\n", shell("cat errors")
        )
    secretive = servers.redis("--rename-command", "INFO", "")
    assert "did not say what it is" in shell(f"leasehold ping --url {secretive.url} 2>&1")
