"""Passwords, users, TLS, the wrong server, and what a client costs."""

import os
import time

import pytest

from harness import wait_until
from operations.manual import block

from .driver import LONG
from .proxy import Proxy

pytestmark = pytest.mark.only_on("server")
USERS = """
user billing on >p@ss/word ~billing:* &billing:* +@all -@dangerous
user minimal on >p@ss/word ~* +@lock
user blind on >p@ss/word ~* &* +@all -lock.check
"""
PASSWORD_IN_URL = "p%40ss%2Fword"


@pytest.fixture
def guarded(servers, tmp_path):
    (tmp_path / "users").write_text(USERS)
    return servers.leasehold("--users-file", tmp_path / "users", "--password=open-sesame")


def test_a_real_redis_is_named_as_such(start_client, servers, name):
    request = start_client(servers.redis().url).request(name, wait=LONG)
    assert request.error() == "not_leasehold"
    assert "Leasehold" in request.answer()["message"]


def test_a_server_that_is_not_there_is_unavailable(start_client, servers, name):
    client = start_client(f"redis://:open-sesame@127.0.0.1:{servers.free_port()}")
    request = client.request(name)
    assert request.error() == "unavailable"
    assert "open-sesame" not in request.answer()["message"]


@pytest.mark.parametrize("login", [":wrong-guess@", ""], ids=["wrong", "missing"])
def test_a_bad_password_is_an_error_at_once(start_client, servers, guarded, name, login):
    proxy = servers.enter_context(Proxy([guarded]))
    request = start_client(proxy.urls(login)).request(name, wait=LONG)
    assert request.error() == "authentication"
    assert "wrong-guess" not in request.answer()["message"]
    assert len(proxy.links) <= 4


def test_a_user_has_its_own_names(start_client, guarded):
    client = start_client(f"redis://billing:{PASSWORD_IN_URL}@127.0.0.1:{guarded.port}")
    assert client.request("search:job", wait=LONG).error() == "permission"
    lease = client.lock("billing:job")
    admin = guarded.connect(2)
    admin("AUTH", "open-sesame")
    assert admin("LOCK.BREAK", "billing:job", lease.token) == 1
    lease.await_loss()


def test_a_user_needs_only_the_lock_commands(start_client, guarded, name):
    client = start_client(f"redis://minimal:{PASSWORD_IN_URL}@127.0.0.1:{guarded.port}")
    lease = client.lock(name, ttl=4000, wait=LONG)
    time.sleep(4)
    assert lease.check() and lease.losses() == 0
    lease.release()


def test_a_user_that_may_not_check_hears_of_a_break_in_a_session(start_client, guarded, name):
    """The lease's own renewal is hours away, if it has one."""
    client = start_client(f"redis://blind:{PASSWORD_IN_URL}@127.0.0.1:{guarded.port}")
    session = client.send("session", ttl=4000).lease()
    lease = client.lock(name, session=session.id)
    admin = guarded.connect(2)
    admin("AUTH", "open-sesame")
    assert admin("LOCK.BREAK", name, lease.token) == 1
    lease.await_loss()
    assert session.held()


def test_tls_needs_a_known_authority(start_client, servers, shell, tmp_path, name):
    shell(block("operations.md", "openssl req"))
    files = ["--tls-cert", tmp_path / "server.pem", "--tls-key", tmp_path / "server.key"]
    server = servers.leasehold(*files, "--password=open-sesame")
    url, authority = f"rediss://:open-sesame@localhost:{server.port}", str(tmp_path / "ca.pem")
    untrusting = start_client(url).request(name + ":other")
    client = start_client(url, SSL_CERT_FILE=authority, NODE_EXTRA_CA_CERTS=authority)
    first = client.lock(name)
    second = client.request(name, wait=LONG)
    first.release()
    assert client.ask("break", name=name, token=str(second.lease().token))
    second.lease().await_loss()
    assert untrusting.error() in ("unavailable", "authentication")


def test_a_thousand_leases_share_threads_and_connections(start_client, own_proxy, direct, name):
    client = start_client(own_proxy.urls())
    leases = []
    for batch in range(20):
        requests = [client.request(f"{name}:{batch}:{each}", ttl=20_000) for each in range(50)]
        leases += [request.lease() for request in requests]

    def renewed():
        return {each.owner for each in own_proxy.requests if each.words[0] == "LOCK.RENEW"}

    wait_until(lambda: len(renewed()) == 1000, "every lease to be renewed", interval=0.5)
    pid = leases[0].owner.split(":")[-2]
    assert len(os.listdir(f"/proc/{pid}/task")) <= 32
    assert len(own_proxy.open_links()) <= 16
    assert leases[0].held() and not any(lease.losses() for lease in leases)
    assert client.finish() == 0
