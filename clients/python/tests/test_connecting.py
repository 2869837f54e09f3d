"""The application's own client, TLS options, and subscriptions that outlast their server."""

import asyncio
import os
import traceback

import pytest
import redis
import redis.asyncio

import leasehold
from cluster.group import Group, member_flags
from conformance.proxy import Proxy
from harness import PATIENCE, Servers, run, wait_until
from operations.manual import block


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """A server with TLS, client certificates and a user, and the options that get in."""
    home = tmp_path_factory.mktemp("tls")
    run("bash", "-ec", block("operations.md", "openssl req"), cwd=home)
    (home / "users").write_text("user ann on >sesame ~* &* +@all\n")
    files = {"tls-cert": "server.pem", "tls-key": "server.key", "tls-client-ca": "ca.pem"}
    flags = [f"--{flag}={home / file}" for flag, file in (files | {"users-file": "users"}).items()]
    files = {"ssl_ca_certs": "ca.pem", "ssl_certfile": "client.pem", "ssl_keyfile": "client.key"}
    options = {option: str(home / file) for option, file in files.items()}
    with Servers() as servers:
        server = servers.leasehold(*flags, "--cluster-mode")
        yield server.port, options | {"username": "ann", "password": "sesame"}


def holder_of(client, name):
    with client.lock(name):
        return client.info(name).holders[0]


async def asyncio_holder_of(client, name):
    async with client.lock(name):
        return (await client.info(name)).holders[0]


def test_a_url_takes_tls_and_login_options(guarded, name):
    port, options = guarded
    with leasehold.Client.from_url(f"rediss://localhost:{port}", **options) as client:
        assert holder_of(client, name).user == "ann"
        with client.lock(name), pytest.raises(leasehold.NotAcquired):
            client.lock(name, wait=0.01).acquire()


def test_a_refused_login_over_tls_leaves_no_socket(guarded, name):
    port, options = guarded
    with leasehold.Client.from_url(f"rediss://:wrong@localhost:{port}", **options) as client:
        sockets = len(os.listdir("/proc/self/fd"))
        with pytest.raises(leasehold.AuthenticationFailed):
            client.info(name)
    assert len(os.listdir("/proc/self/fd")) <= sockets


def test_an_own_client_lends_its_settings_and_stays_open(guarded, name):
    port, options = guarded
    with redis.Redis("localhost", port, db=2, ssl=True, client_name="shop", **options) as own:
        connection = own.client_id()
        with leasehold.Client(own) as client, client.lock(name) as lease:
            assert own.get(name).decode() == lease.owner
            assert client.info(name).holders[0].client_name == "shop"
        assert own.client_id() == connection


def test_an_own_asyncio_client_lends_its_settings_and_stays_open(guarded, name):
    async def main():
        async with redis.asyncio.Redis(host="localhost", port=port, ssl=True, **options) as own:
            connection = await own.client_id()
            async with leasehold.asyncio.Client(own) as client:
                assert (await asyncio_holder_of(client, name)).user == "ann"
            assert await own.client_id() == connection

    port, options = guarded
    asyncio.run(main())


def test_own_cluster_clients_work(guarded, name):
    async def main():
        own = redis.asyncio.RedisCluster("127.0.0.1", port, ssl=True, **options)
        async with leasehold.asyncio.Client(own) as before, own:
            async with leasehold.asyncio.Client(own) as after:
                assert (await asyncio_holder_of(after, name)).user == "ann"
            assert (await asyncio_holder_of(before, name)).user == "ann"

    port, options = guarded
    own = redis.RedisCluster("127.0.0.1", port, ssl=True, **options)
    with own, leasehold.Client(own) as client:
        assert holder_of(client, name).user == "ann"
    asyncio.run(main())


def test_own_sentinel_clients_work(servers, tmp_path, name):
    async def main():
        sentinel = redis.asyncio.Sentinel(addresses)
        async with sentinel.master_for("leasehold") as own, leasehold.asyncio.Client(own) as client:
            assert (await asyncio_holder_of(client, name)).kind == "exclusive"
        for connection in sentinel.sentinels:
            await connection.aclose()

    addresses = [("127.0.0.1", servers.free_port()) for _ in range(3)]
    peers = [f"127.0.0.1:{servers.free_port()}" for _ in addresses]
    members = [
        servers.leasehold(*flags, f"--sentinel-port={port}")
        for flags, (_, port) in zip(member_flags(tmp_path, peers), addresses, strict=True)
    ]
    Group(servers, tmp_path, members)
    sentinel = redis.Sentinel(addresses)
    with sentinel.master_for("leasehold") as own, leasehold.Client(own) as client:
        assert holder_of(client, name).kind == "exclusive"
    for connection in sentinel.sentinels:
        connection.close()
    asyncio.run(main())


def test_a_unix_socket_works(servers, tmp_path, name):
    servers.leasehold("--unix-socket", tmp_path / "s")
    with leasehold.Client.from_url(f"unix://{tmp_path}/s") as client:
        assert holder_of(client, name).kind == "exclusive"


def test_notices_move_to_the_next_url_with_no_request_to_lead_them(server, rival, name):
    call = server.connect()
    with Proxy([server]) as proxy:
        client = leasehold.Client.from_url([proxy.urls(), server.url])
        lease = client.lock(name, ttl=3600).acquire()
        wait_until(lambda: proxy.sent("LOCK.CHECK", name), "the subscription")
        assert lease.check()
    with client:
        channel = f"__holder@0__:{name}:{lease.token}"
        wait_until(lambda: not proxy.open_links(), "the first URL to die")
        wait_until(lambda: call("PUBSUB", "CHANNELS", channel), "the new subscription")
        rival.break_lease(name, lease.token)
        assert lease.wait_lost(PATIENCE)


def test_no_password_shows(server, name):
    password = "ses" + "ame"
    with leasehold.Client.from_url(server.url.replace("//", f"//nobody:{password}@")) as client:
        with pytest.raises(leasehold.AuthenticationFailed) as refusal:
            client.lock(name, wait=600).acquire()
        shown = [*traceback.format_exception(refusal.value), repr(client), repr(client.lock(name))]
    assert password not in "".join(shown)


def test_an_observer_moves_to_the_next_url(server, rival, name):
    with Proxy([server]) as proxy:
        client = leasehold.Client.from_url([proxy.urls(), server.url])
        leaders = client.observe(name)
        assert next(leaders) is None
    with client, rival.campaign(name, value="here"):
        assert next(leaders).value == "here"
