"""The manual's HAProxy configuration, and PROXY headers as other proxies may send them."""

import json
import socket
import ssl
import struct
import subprocess
from contextlib import suppress

import pytest

from cluster.group import Group, member_flags
from harness import PATIENCE, wait_until

from .manual import block

HOUR = 3_600_000
CLIENT = "127.0.0.7"
SIGNATURE = b"\r\n\r\n\0\r\nQUIT\n"
TEXT_HEADER = b"PROXY TCP4 192.0.2.7 192.0.2.1 4711 6379\r\n"


def binary_header(extra=b""):
    hosts = [socket.inet_pton(socket.AF_INET6, f"2001:db8::{last}") for last in (7, 1)]
    body = b"".join(hosts) + struct.pack(">HH", 4711, 6379) + extra
    return SIGNATURE + b"\x21\x21" + struct.pack(">H", len(body)) + body


def padding(length):
    return struct.pack(">BH", 4, length) + bytes(length)


def dial(port, source=CLIENT):
    link = socket.create_connection(("127.0.0.1", port), PATIENCE, (source, 0))
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return link


def ask(link, line):
    link.sendall(line.encode() + b"\r\n")
    return link.recv(4096).decode()


def read_to_end(link):
    received = b""
    with suppress(ConnectionResetError):
        while part := link.recv(4096):
            received += part
    return received.decode()


@pytest.fixture
def start_haproxy(servers, tmp_path):
    """Runs the manual's configuration in front of some servers, and returns its port."""

    def start(backends, *changes):
        port, config = servers.free_port(), block("proxies.md", "listen leasehold")
        config = config.replace("10.0.0.5:6379", f"127.0.0.1:{port}")
        for number, server in enumerate(backends, 1):
            http_port = server.log().split("the status page is at ")[1].split("/")[2].split(":")[1]
            place = f"127.0.0.1:{server.port} port {http_port}"
            config = config.replace(f"10.0.0.{number}:6379 port 9121", place)
        config = "".join(line for line in config.splitlines(True) if "10.0.0." not in line)
        for old, new in changes:
            assert old in config
            config = config.replace(old, new)
        (tmp_path / "haproxy.cfg").write_text(config)
        with (tmp_path / "haproxy.log").open("w") as log:
            command = ["haproxy", "-db", "-dW", "-n", "100", "-f", "haproxy.cfg"]
            process = servers.enter_context(subprocess.Popen(command, cwd=tmp_path, stderr=log))
        servers.callback(process.kill)

        def listens():
            assert process.poll() is None, (tmp_path / "haproxy.log").read_text()
            with suppress(ConnectionRefusedError), dial(port):
                return True

        wait_until(listens, "HAProxy")
        return port

    return start


def test_holders_keep_their_addresses_through_haproxy_and_a_change_of_leader(
    servers, start_haproxy, shell, tmp_path
):
    peers = [f"127.0.0.1:{servers.free_port()}" for _ in "abc"]
    flags = ["--http-port=0", "--proxy-from=127.0.0.1"]
    members = [servers.leasehold(*own, *flags) for own in member_flags(tmp_path, peers)]
    group = Group(servers, tmp_path, members)
    port = start_haproxy(members)

    def take(name):
        with suppress(ConnectionError), dial(port) as link:
            return ask(link, f"LOCK.ACQUIRE {name} me {HOUR}").startswith(":")

    # Each connection goes to the next member.
    for name in "abc":
        wait_until(lambda name=name: take(name), "a grant")
    leader = group.leader()
    leader.kill()
    down = f"Server leasehold/{group.name(leader)} is DOWN"
    wait_until(lambda: down in (tmp_path / "haproxy.log").read_text(), "the check to fail")
    wait_until(lambda: take("d"), "a grant")
    found = shell(f"leasehold ls --json --address {CLIENT} --url redis://127.0.0.1:{port}")
    assert [lock["name"] for lock in json.loads(found)] == list("abcd")


def test_only_short_idle_timeouts_cut_a_waiter_off_and_no_lease_ends(start_site, start_haproxy):
    server = start_site("--proxy-from", "127.0.0.1")
    patient, hasty = start_haproxy([server]), start_haproxy([server], ("24h", "2s"))
    with dial(hasty) as holder, dial(patient) as waiter, dial(hasty) as loser:
        assert ask(holder, f"LOCK.ACQUIRE job holder {HOUR}").startswith(":")
        waiter.sendall(f"LOCK.ACQUIRE job waiter {HOUR} WAIT {HOUR}\r\n".encode())
        loser.sendall(f"LOCK.ACQUIRE job loser {HOUR} WAIT {HOUR}\r\n".encode())
        assert read_to_end(holder) == read_to_end(loser) == ""
        with dial(patient) as again:
            wait_until(lambda: "loser" not in ask(again, "LOCK.INFO job"), "it to leave the queue")
            assert ask(again, "LOCK.RELEASE job holder") == ":1\r\n"
        assert waiter.recv(4096).startswith(b":")


def test_tls_follows_the_header(start_site, start_haproxy, shell, tmp_path):
    shell(block("operations.md", "openssl req"))
    files = ["--tls-cert", tmp_path / "server.pem", "--tls-key", tmp_path / "server.key"]
    server = start_site(*files, "--proxy-from", "127.0.0.1")
    port = start_haproxy([server], ("rise 1", "rise 1 check-ssl ca-file ca.pem"))
    tls = ssl.create_default_context(cafile=tmp_path / "ca.pem")
    with tls.wrap_socket(dial(port), server_hostname="localhost") as link:
        assert f" addr={CLIENT}:" in ask(link, "CLIENT INFO")


def test_a_header_is_read_whole_or_in_pieces_from_a_listed_network(servers):
    server = servers.leasehold("--proxy-from", " 10.0.0.5, 127.0.0.4/30,")
    for header, address in [
        (TEXT_HEADER, "192.0.2.7:4711"),
        (binary_header(), "[2001:db8::7]:4711"),
        (binary_header(padding(300)), "[2001:db8::7]:4711"),
        (b"PROXY UNKNOWN\r\n", CLIENT),
        (SIGNATURE + b"\x20\0\0\0", CLIENT),
    ]:
        for cut in [0, 1, 13, len(header) - 1]:
            with dial(server.port) as link:
                link.sendall(header[:cut])
                # The server has looked at the first piece by the time that it answers another.
                assert server.connect()("PING") == "PONG"
                link.sendall(header[cut:] + b"CLIENT INFO\r\n")
                assert f" addr={address}" in link.recv(4096).decode()


def test_a_header_is_needed_from_listed_addresses_and_refused_from_others(servers, shell):
    server = servers.leasehold("--proxy-from", CLIENT, "--handshake-timeout", "2s")
    silent = servers.enter_context(dial(server.port))
    for source, start, error in [
        ("127.0.0.8", TEXT_HEADER, "not in --proxy-from"),
        ("127.0.0.8", binary_header(), "not in --proxy-from"),
        (CLIENT, b"", "must send a PROXY header"),
        (CLIENT, b"PROXY TCP4 nobody 192.0.2.1 4711 6379\r\n", "must send a PROXY header"),
        (CLIENT, binary_header(padding(4096)), "must send a PROXY header"),
    ]:
        with dial(server.port, source) as link:
            link.sendall(start + b"SET job me\r\n")
            assert error in read_to_end(link)
    assert read_to_end(silent) == ""
    assert server.connect()("EXISTS", "job") == 0
    refusal = shell("! leasehold --port 0 --durability memory --proxy-from proxy.example 2>&1")
    assert '--proxy-from: "proxy.example" is not an IP address' in refusal
