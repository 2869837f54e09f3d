"""A member that fails, or a server that restarts, costs no lease and no wait."""

import pytest

from cluster.group import cluster_tool

from .driver import LONG

TTL = 10_000


def make_leader(group, member):
    done = cluster_tool(member, "transfer", group.name(member))
    assert done.returncode == 0 or group.leader() is member, done


@pytest.mark.only_on("group")
@pytest.mark.parametrize("fault", ["killed leader", "frozen leader", "frozen follower", "transfer"])
def test_a_lease_and_a_wait_outlast_their_member(client, proxy, deployment, connect, name, fault):
    group, busy = deployment.group, name + ":busy"
    client.lock(name + ":probe")
    member = proxy.sent("LOCK.ACQUIRE", name + ":probe")[-1].member
    survivor = group.others(member)[0]
    make_leader(group, survivor if fault == "frozen follower" else member)
    direct = connect(survivor)
    direct.occupy(busy)
    waiting = client.request(busy, wait=LONG)
    [owner] = direct.await_waiters(busy)
    lease = client.lock(name, ttl=TTL)

    if fault == "transfer":
        make_leader(group, survivor)
    elif fault == "killed leader":
        member.kill()
    else:
        member.pause()
    try:
        direct.await_age(name, TTL)
        assert lease.held() and lease.check() and lease.losses() == 0
        direct.vacate(busy)
        assert waiting.lease().owner == owner
        lease.release()
        assert direct.holders(name) == []
    finally:
        if fault == "killed leader":
            member.start()
        member.resume()
        group.await_whole()


@pytest.mark.only_on("group")
def test_a_client_starts_though_its_first_url_is_dead(start_client, servers, own_proxy, name):
    client = start_client(f"redis://127.0.0.1:{servers.free_port()},{own_proxy.urls()}")
    assert client.lock(name).check()


@pytest.mark.only_on("server")
def test_a_lease_and_a_wait_outlast_a_restart(client, deployment, connect, name):
    direct, busy = connect(), name + ":busy"
    direct.occupy(busy)
    waiting = client.request(busy, wait=LONG)
    [owner] = direct.await_waiters(busy)
    lease = client.lock(name, ttl=TTL)
    deployment.members[0].restart()
    direct = connect()
    direct.await_age(name, TTL)
    assert lease.held() and lease.losses() == 0
    direct.vacate(busy)
    assert waiting.lease().owner == owner


@pytest.mark.only_on("server")
def test_a_wait_outlasts_a_server_that_is_loading(start_client, servers, name):
    server = servers.leasehold("--start-wait=2s")
    assert start_client(server.url).lock(name, wait=LONG).check()
