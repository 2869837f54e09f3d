"""Private networks. Each member has a namespace, and the test moves to a fourth that joins them."""

import ctypes
import os
import secrets
import shlex

import pytest

from harness import Server, run

from .group import HERE, NAMES, Group, member_flags

HOSTS = [f"10.77.0.{number + 1}" for number in range(len(NAMES))]
HUB_HOST = "10.77.0.100"

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="network namespaces need root")


def ip(namespace, *commands):
    run("ip", "-netns", namespace, "-batch", "-", input="\n".join(commands))


def nft(member, rules):
    run("ip", "netns", "exec", member.namespace, "nft", "--file", "-", input=rules)


def add_namespace(servers):
    name = f"leasehold-{secrets.token_hex(4)}"
    run("ip", "netns", "add", name)
    servers.callback(run, "ip", "netns", "delete", name)
    ip(name, "link set lo up")
    return name


def move_to(descriptor):
    assert ctypes.CDLL(None).setns(descriptor, 0) == 0


def enter_new_namespace(servers):
    """Until the test ends, this thread and all that it starts have a network to themselves."""
    name = add_namespace(servers)
    paths = "/proc/thread-self/ns/net", f"/run/netns/{name}"
    outside, inside = (os.open(path, os.O_RDONLY) for path in paths)
    servers.callback(os.close, outside)
    servers.callback(os.close, inside)
    servers.callback(move_to, outside)
    move_to(inside)
    return name


def start_member(servers, hub, home, host, flags, variables):
    namespace = add_namespace(servers)
    ip(hub, f"link add {home.name} up master switch type veth peer name eth0 netns {namespace}")
    ip(namespace, f"address add {host}/24 dev eth0", "link set eth0 up")
    home.mkdir()
    program = home / "leasehold"
    command = ["ip", "netns", "exec", namespace, "env", *variables, os.environ["LEASEHOLD_BIN"]]
    program.write_text(f'#!/bin/sh\ncd {shlex.quote(str(home))}\nexec {shlex.join(command)} "$@"\n')
    program.chmod(0o755)
    flags = [*flags, f"--bind={host}", "--allow-no-password"]
    member = Server(program, flags, "listening on", 6379, home, host)
    member.namespace = namespace
    servers.callback(member.close)
    member.start()
    return member


def enter_hub(servers):
    hub = enter_new_namespace(servers)
    ip(hub, "link add switch up type bridge", f"address add {HUB_HOST}/24 dev switch")
    return hub


def start_group(servers, home, *flags, variables=(), hub=None, peers=None):
    """Each member runs in the parent of its data directory, with `variables` as NAME=VALUE."""
    hub = hub or enter_hub(servers)
    own_flags = member_flags(home, peers or [f"{host}:7379" for host in HOSTS])
    members = [
        start_member(servers, hub, home / f"host-{name}", host, [*own, *flags], variables)
        for name, host, own in zip(NAMES, HOSTS, own_flags, strict=True)
    ]
    return Group(servers, home, members)


def start_group_on_faulty_disks(servers, home):
    library, source = home / "stall_syncs.so", HERE / "stall_syncs.c"
    run("cc", "-shared", "-fPIC", "-Wall", "-Werror", "-o", library, source)
    return start_group(servers, home, variables=[f"LD_PRELOAD={library}"])


def cut_off(member, hooks):
    """Drops its packets from or to the other members. Clients still reach it."""
    sides = {"input": "saddr", "output": "daddr"}
    chains = "".join(
        f"chain {hook} {{ type filter hook {hook} priority 0; "
        f"ip {sides[hook]} {{ {', '.join(HOSTS)} }} drop; }}\n"
        for hook in hooks
    )
    nft(member, f"table ip partition {{\n{chains}}}\n")


def reconnect(member):
    nft(member, "delete table ip partition\n")
