"""Links in the clear last only as long as the group has version 1."""

import os
import socket
import socketserver
import threading
from contextlib import suppress

import pytest

from harness import wait_until

from .group import Group, await_ready, cluster_tool, member_flags, peer_entry, start_members

# The first test may have to build the release.
pytestmark = pytest.mark.timeout(1500)

TLS_HANDSHAKE = b"\x16"
GREETING = b"leasehold-peer\0\x01" + bytes(32)


class Relay(socketserver.ThreadingTCPServer):
    """Records what passes. While it `talks_down`, it answers TLS as the first release would."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self.talks_down, self.recordings = port, True, []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, near, _):
        with suppress(OSError):
            if near.recv(1, socket.MSG_PEEK) == TLS_HANDSHAKE and self.talks_down:
                near.sendall(GREETING)
                return
            with socket.create_connection(("127.0.0.1", self.port)) as far:
                threading.Thread(target=self.copy, args=(far, near), daemon=True).start()
                self.copy(near, far)

    def copy(self, source, sink):
        self.recordings.append(recording := bytearray())
        with suppress(OSError):
            while piece := source.recv(65536):
                recording += piece
                sink.sendall(piece)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


def upgrade(member):
    assert member.terminate() == 0
    member.program = os.environ["LEASEHOLD_BIN"]
    member.start()
    await_ready(member)


def test_links_in_the_clear_are_replaced_when_the_version_rises(servers, tmp_path, first_release):
    ports = [servers.free_port() for _ in range(3)]
    relays = [servers.enter_context(Relay(port)) for port in ports]
    for relay in relays:
        servers.callback(relay.shutdown)
    told = [
        [f"127.0.0.1:{it.port if it is own else it.server_address[1]}" for it in relays]
        for own in relays
    ]
    flags = [member_flags(tmp_path, peers)[number] for number, peers in enumerate(told)]
    programs = [None, None, first_release]
    members = [
        servers.leasehold(*own, "--http-port=0", program=program)
        for own, program in zip(flags, programs, strict=True)
    ]
    group = Group(servers, tmp_path, members)

    def is_seen(name):
        for member in members:
            group.insist(member, "INCR", name)
        group.await_whole()
        return any(name in recording for relay in relays for recording in relay.recordings)

    # The link between the two that stay up is open, in the clear, before the last is upgraded.
    assert members[2].terminate() == 0
    group.insist(members[0], "INCR", "between-the-two")
    members[2].start()
    assert is_seen(b"between-the-two")
    for relay in relays:
        relay.talks_down = False
    upgrade(members[2])
    for member in members:
        wait_until(
            lambda member=member: group.insist(member, "INFO", "cluster")["cluster_version"] == 2,
            "version 2",
        )
    assert not is_seen(b"after-the-upgrade")
    group.check_kept()


@pytest.mark.parametrize("is_old", [False, True])
def test_an_empty_member_joins_either_kind_of_group(servers, tmp_path, first_release, is_old):
    members = start_members(servers, tmp_path, program=first_release if is_old else None)
    group = Group(servers, tmp_path, members)
    entry = f"d=127.0.0.1:{servers.free_port()}"
    flags = ["--node=d", f"--cluster={entry}", f"--cluster-secret-file={tmp_path / 'secret'}"]
    added = servers.leasehold(*flags, "--http-port=0")
    done = cluster_tool(group.leader(), "add", entry)
    assert done.returncode == 0, done
    await_ready(added)
    assert added.connect()("LOCK.CHECK", "kept", "test")[0] == group.token


def test_a_member_of_the_first_release_moves_among_newer_ones(servers, tmp_path, first_release):
    group = Group(servers, tmp_path, start_members(servers, tmp_path, program=first_release))
    *newer, old = group.members
    for member in newer:
        upgrade(member)
    assert old.terminate() == 0
    group.leader(among=newer)
    before, address = peer_entry(old), f"127.0.0.1:{servers.free_port()}"
    old.flags = [flag.replace(before, f"c={address}") for flag in old.flags]
    old.start()
    wait_until(lambda: address in cluster_tool(newer[0], "status", "--json").stdout, address)
    group.check_kept()
