"""The tools that watch a Redis, in front of Leasehold: its Prometheus exporter, and HAProxy."""

import re
import socket
from contextlib import suppress

import pytest
import redis

from harness import Connection, Error, wait_until
from harness.daemons import http_text, start_daemon

# With the usual check for a Redis master.
HAPROXY = """
global
    maxconn 100
    stats socket {socket}
defaults
    mode tcp
    timeout connect 10s
    timeout client 1m
    timeout server 1m
    timeout check 5s
listen locks
    bind 127.0.0.1:{port}
    option tcp-check
    tcp-check send PING\\r\\n
    tcp-check expect string +PONG
    tcp-check send info\\ replication\\r\\n
    tcp-check expect string role:master
    tcp-check send QUIT\\r\\n
    tcp-check expect string +OK
    default-server check inter 200ms fall 2 rise 1
"""

# What the usual dashboards for Redis plot.
PLOTTED = """
    up uptime_in_seconds connected_clients blocked_clients config_maxclients db_keys
    db_keys_expiring memory_used_bytes memory_max_bytes memory_used_rss_bytes
    memory_used_peak_bytes commands_processed_total commands_total
    commands_duration_seconds_total commands_failed_calls_total commands_rejected_calls_total
    errors_total total_error_replies keyspace_hits_total keyspace_misses_total expired_keys_total
    evicted_keys_total net_input_bytes_total net_output_bytes_total connections_received_total
    rejected_connections_total cpu_sys_seconds_total cpu_user_seconds_total pubsub_channels
    pubsub_patterns slowlog_length slowlog_last_id last_slow_execution_duration_seconds
    latency_spike_last latency_spike_duration_seconds
"""


def scraper(servers, server):
    """Starts the exporter. Gives a function that returns its samples about the server."""
    port = servers.free_port()
    flags = f"--redis.addr={server.url}", f"--web.listen-address=127.0.0.1:{port}"
    start_daemon(servers, "prometheus-redis-exporter", *flags)

    def scrape():
        page = wait_until(lambda: http_text(port, "/metrics"), "the exporter")
        return {name: float(n) for name, n in re.findall(r"(?m)^redis_(.*) (\S+)$", page)}

    return scrape


@pytest.mark.parametrize("subject", ["redis", "leasehold", "follower"])
def test_the_exporter_reports_commands_traffic_and_connections(servers, request, subject):
    if subject == "follower":
        server = request.getfixturevalue("group").follower()
    else:
        server = getattr(servers, subject)()
    scrape = scraper(servers, server)
    before, calls = scrape(), [server.connect() for _ in range(5)]
    for number, call in enumerate(calls):
        assert call("SET", number, "x" * 100_000, "NX", "PX", 600_000) == "OK"
        assert len(call("GET", number)) == 100_000
    assert call("GET", "none") is None
    assert isinstance(call("LPUSH", 0, "x"), Error)
    assert call("CONFIG", "SET", "slowlog-log-slower-than", 1000, "latency-monitor-threshold", 1)
    call("EVAL", "local began = os.clock() repeat until os.clock() > began + 0.005", 0)
    after = scrape()

    def growth(name):
        return after[name] - before.get(name, 0)

    assert {name.split("{")[0] for name in after} >= set(PLOTTED.split())
    assert after["up"] == 1
    assert growth('commands_total{cmd="set"}') == 5
    assert growth('commands_total{cmd="get"}') == 6
    assert growth('commands_failed_calls_total{cmd="lpush"}') == 1
    assert growth('errors_total{err="WRONGTYPE"}') == 1
    assert growth('commands_duration_seconds_total{cmd="eval"}') > 0.001
    assert growth('latency_spike_duration_seconds{event_name="command"}') != 0
    assert growth("slowlog_length") >= 1
    assert growth("keyspace_misses_total") == 1
    assert growth("connections_received_total") == 6
    assert 500_000 < growth("net_input_bytes_total") < 502_000
    assert 500_000 < growth("net_output_bytes_total") < 540_000


def test_connections_past_the_limit_are_counted(servers):
    server = servers.leasehold("--max-clients=1")
    call = server.connect()
    assert call("PING") == "PONG"
    assert server.connect().read() == Error("ERR max number of clients reached")
    assert b"rejected_connections:1\r" in call("INFO", "stats")


def test_haproxy_sends_clients_to_the_members_that_can_serve(servers, group, tmp_path):
    port, stats, settings = servers.free_port(), tmp_path / "stats", tmp_path / "haproxy.cfg"
    members = [f"    server {group.name(it)} 127.0.0.1:{it.port}\n" for it in group.members]
    settings.write_text(HAPROXY.format(socket=stats, port=port) + "".join(members))
    start_daemon(servers, "haproxy", "-db", "-f", settings)

    def passing():
        with suppress(OSError), socket.socket(socket.AF_UNIX) as admin:
            admin.connect(str(stats))
            admin.sendall(b"show stat\n")
            table = admin.makefile().read()
            return set(re.findall(r"(?m)^locks,(\w),.*,UP,.*L7OK", table))

    def await_passing(members):
        names = set(map(group.name, members))
        wait_until(lambda: passing() == names, f"only {names} to pass the check")

    await_passing(group.members)
    with Connection(port) as call:
        assert call("SET", "job", "first", "NX", "PX", 600_000) == "OK"

    leader = group.leader()
    leader.kill()
    survivors = group.others(leader)
    group.leader(among=survivors)
    await_passing(survivors)
    for _ in survivors:
        with Connection(port) as call:
            assert call("SET", "job", "second", "NX") is None

    survivors[0].kill()
    await_passing([])
    leader.start()
    await_passing([leader, survivors[1]])


def test_a_monitor_sees_every_members_clients_and_outlives_the_leader(group):
    leader = group.leader()
    near, far = group.others(leader)
    with redis.Redis(near.host, near.port, socket_timeout=30).monitor() as monitor:

        def await_line(text):
            assert any(monitor.next_command()["command"] == text for _ in range(10_000))

        group.insist(far, "SET", "before", "x")
        await_line("SET before x")
        group.insist(far, "EXISTS", "kept", "only-a-read")
        await_line("EXISTS kept only-a-read")
        leader.kill()
        group.insist(far, "SET", "after", "x")
        await_line("SET after x")
    stored = b"".join(file.read_bytes() for file in far.dir.rglob("*") if file.is_file())
    assert b"before" in stored and b"only-a-read" not in stored
