"""Each member has a network namespace, and the clients have a fourth that joins them."""

import os
import secrets
import shlex

import pytest
import redis

from harness import Server, run, wait_until

from .group import NAMES, Group, member_flags

HOSTS = [f"10.77.0.{number + 1}" for number in range(len(NAMES))]

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="network namespaces need root")


def add_namespace(servers):
    name = f"leasehold-{secrets.token_hex(4)}"
    run("ip", "netns", "add", name)
    servers.callback(run, "ip", "netns", "delete", name)
    ip(name, "link set lo up")
    return name


def ip(namespace, *commands):
    run("ip", "-netns", namespace, "-batch", "-", input="\n".join(commands))


def nft(member, rules):
    run("ip", "netns", "exec", member.namespace, "nft", "--file", "-", input=rules)


def start_member(servers, hub, home, host, flags):
    namespace = add_namespace(servers)
    ip(hub, f"link add {home.name} up master switch type veth peer name eth0 netns {namespace}")
    ip(namespace, f"address add {host}/24 dev eth0", "link set eth0 up")
    home.mkdir()
    program = home / "leasehold"
    binary = shlex.quote(os.environ["LEASEHOLD_BIN"])
    program.write_text(f'#!/bin/sh\nexec ip netns exec {namespace} {binary} "$@"\n')
    program.chmod(0o755)
    flags = [*flags, f"--bind={host}", "--allow-no-password", "--sentinel-port=26379"]
    member = Server(program, flags, "listening on", 6379, home)
    member.namespace = namespace
    servers.callback(member.close)
    member.start()
    return member


@pytest.fixture
def group(servers, tmp_path):
    hub = add_namespace(servers)
    ip(hub, "link add switch up type bridge", "address add 10.77.0.100/24 dev switch")
    flags = member_flags(tmp_path, [f"{host}:7379" for host in HOSTS])
    members = [
        start_member(servers, hub, tmp_path / f"host-{name}", host, own)
        for name, host, own in zip(NAMES, HOSTS, flags, strict=True)
    ]
    group = Group(servers, tmp_path, members)
    addresses, sentinels = ([f"{host}:{port}" for host in HOSTS] for port in (6379, 26379))
    group.start_workers(addresses, sentinels, prefix=["ip", "netns", "exec", hub])
    return group


def cut_off(member, hooks):
    """Drops its packets from or to the other members. Clients still reach it."""
    sides = {"input": "saddr", "output": "daddr"}
    chains = "".join(
        f"chain {hook} {{ type filter hook {hook} priority 0; "
        f"ip {sides[hook]} {{ {', '.join(HOSTS)} }} drop; }}\n"
        for hook in hooks
    )
    nft(member, f"table ip partition {{\n{chains}}}\n")


def is_down(group, member):
    try:
        group.call(member, "GET", "kept")
    except redis.RedisError as error:
        return isinstance(error, redis.exceptions.ClusterDownError)
    return False


def test_the_leader_is_cut_off_in_both_directions_and_in_each(group):
    for hooks in (["input", "output"], ["input"], ["output"]):
        leader = group.leader()
        cut_off(leader, hooks)
        wait_until(lambda leader=leader: is_down(group, leader), "-CLUSTERDOWN")
        assert group.insist(leader, "INFO", "cluster")["cluster_ready"] == 0
        group.await_progress()
        nft(leader, "delete table ip partition\n")
        group.insist(leader, "PING")
    group.check()
