"""Certificates, the password and the secret change as a Kubernetes Secret does, under load."""

import os
import re
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPSConnection

import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from harness import PATIENCE, run, wait_until
from operations.manual import block

from .group import NAMES

OLD_SECRET, NEW_SECRET = "the old secret of the group", "the new secret of the group"


class Volume:
    """Each file is a link through `..data`, which one rename points at a new folder."""

    def __init__(self, path, files):
        self.path, self.files, self.version = path, {}, 0
        path.mkdir()
        self.update(files)
        for name in files:
            (path / name).symlink_to(f"..data/{name}")

    def update(self, changes):
        self.files |= changes
        self.version += 1
        folder = self.path / f"..{self.version}"
        folder.mkdir()
        for name, text in self.files.items():
            (folder / name).write_text(text)
        (self.path / "..data_tmp").symlink_to(folder.name)
        (self.path / "..data_tmp").rename(self.path / "..data")


class Site:
    """A server, and a client of each of its ports that never tries anything twice."""

    def __init__(self, server, sentinel_port):
        self.server, self.sentinel_port = server, sentinel_port
        self.http_port = int(re.search(r"https://[^:]+:(\d+)/", server.log())[1])

    def connect(self, port, password, identity, trusted):
        return redis.Redis(
            "127.0.0.1",
            port,
            password=password,
            ssl=True,
            ssl_ca_certs=trusted,
            ssl_certfile=identity / "client.pem",
            ssl_keyfile=identity / "client.key",
            socket_timeout=PATIENCE,
            socket_connect_timeout=PATIENCE,
            retry=Retry(NoBackoff(), 0),
        )

    def lock(self, *login):
        with self.connect(self.server.port, *login) as client:
            lock = client.lock(f"job:{self.server.port}", timeout=600)
            assert lock.acquire(blocking=False)
            lock.release()

    def ask_sentinel(self, *login):
        with self.connect(self.sentinel_port, *login) as client:
            assert client.ping()

    def scrape(self, password, identity, trusted):
        context = ssl.create_default_context(cafile=trusted)
        context.load_cert_chain(identity / "client.pem", identity / "client.key")
        with closing(HTTPSConnection("127.0.0.1", self.http_port, context=context)) as page:
            page.request("GET", "/metrics", headers={"Authorization": f"Bearer {password}"})
            response = page.getresponse()
            if response.status != 200:
                raise PermissionError(response.status)
            return response.read().decode()

    def requests(self):
        return [self.lock, self.scrape] + [self.ask_sentinel] * bool(self.sentinel_port)


def authority(folder):
    folder.mkdir()
    run("bash", "-ec", block("operations.md", "openssl req"), cwd=folder)
    return folder


def own_files(folder):
    return {name: (folder / name).read_text() for name in ["server.pem", "server.key"]}


def start_sites(servers, volume, size):
    flags = [
        f"--tls-cert={volume.path / 'server.pem'}",
        f"--tls-key={volume.path / 'server.key'}",
        f"--tls-client-ca={volume.path / 'ca.pem'}",
        f"--password-file={volume.path / 'password'}",
        "--http-port=0",
    ]
    if size == 1:
        return [Site(servers.leasehold(*flags), None)]
    flags += [
        "--cluster=" + ",".join(f"{name}=127.0.0.1:{servers.free_port()}" for name in NAMES),
        f"--cluster-secret-file={volume.path / 'secret'}",
        # So that a busy machine fails no request.
        "--election-timeout=3s",
    ]
    ports = {name: servers.free_port() for name in NAMES}
    return [
        Site(servers.leasehold(*flags, f"--node={name}", f"--sentinel-port={port}"), port)
        for name, port in ports.items()
    ]


@pytest.fixture(autouse=True)
def no_system_authorities(monkeypatch):
    """Loading them would take most of each connection's time."""
    monkeypatch.setenv("SSL_CERT_FILE", os.devnull)


@pytest.mark.parametrize("size", [1, 3])
def test_everything_is_rotated_with_no_signal_and_no_failed_request(servers, tmp_path, size):
    old, new = authority(tmp_path / "old"), authority(tmp_path / "new")
    old_ca, new_ca = (old / "ca.pem").read_text(), (new / "ca.pem").read_text()
    both = tmp_path / "both.pem"
    both.write_text(old_ca + new_ca)
    first = {"ca.pem": old_ca, "password": "old", "secret": OLD_SECRET}
    volume = Volume(tmp_path / "volume", first | own_files(old))
    sites = start_sites(servers, volume, size)
    if size > 1:
        url = f"rediss://:old@127.0.0.1:{sites[0].server.port}"
        tls = [f"--tls-ca={both}", f"--tls-cert={old}/client.pem", f"--tls-key={old}/client.key"]
        run(os.environ["LEASEHOLD_BIN"], "cluster", "init", f"--url={url}", "--timeout=30s", *tls)
    login = ("old", old, both)
    for site in sites:
        wait_until(lambda site=site: "leasehold_ready 1" in site.scrape(*login), "readiness")
    holder = servers.enter_context(sites[-1].connect(sites[-1].server.port, *login))
    held = holder.lock("held-throughout", timeout=600)
    assert held.acquire(blocking=False)

    rounds, done = dict.fromkeys(sites, 0), threading.Event()

    def load(site):
        while not done.is_set() and rounds[site] < 100_000:
            for request in site.requests():
                request(*login)
            rounds[site] += 1

    def await_rounds(workers):
        """Two, so that one of them has begun after this call."""
        goals = {site: count + 2 for site, count in rounds.items()}

        def has_progressed():
            assert not [worker.result() for worker in workers if worker.done()]
            return all(rounds[site] >= goal for site, goal in goals.items())

        wait_until(has_progressed, "requests on every port")

    def change(files):
        volume.update(files)
        names = ["tls", "password-file"] + ["cluster-secret-file"] * (size > 1)
        lines = [f'leasehold_reloads_total{{file="{name}"}} {volume.version - 1}' for name in names]
        for site in sites:
            wait_until(
                lambda site=site: set(lines) <= set(site.scrape(*login).splitlines()), "a reload"
            )

    with ThreadPoolExecutor(size) as pool:
        workers = [pool.submit(load, site) for site in sites]
        try:
            await_rounds(workers)
            secrets = f"{OLD_SECRET}\n{NEW_SECRET}"
            change({"ca.pem": old_ca + new_ca, "password": "old\nnew", "secret": secrets})
            await_rounds(workers)
            login = ("new", new, both)
            await_rounds(workers)
            change({"ca.pem": new_ca, "password": "new", "secret": NEW_SECRET} | own_files(new))
            await_rounds(workers)
        finally:
            done.set()
        assert [worker.result() for worker in workers] == [None] * size

    held.release()
    for site in sites:
        assert "cannot reload" not in site.server.log()
        for request in site.requests():
            request("new", new, new / "ca.pem")
            for stale in [("old", new, both), ("new", old, both), ("new", new, old / "ca.pem")]:
                with pytest.raises((redis.ConnectionError, OSError)):
                    request(*stale)
