"""The sentinel port leads real clients to the leader, and answers as a real Sentinel does."""

import re
import threading
from contextlib import suppress

import pytest

from clients.remote import Lockers
from clients.test_replayed_handshakes import MAINT, OK, PING, SETINFO, anything, equals, fields
from differential.comparison import Findings, replies_until_ping
from differential.test_written_cases import conclude, paragraphs
from harness import Connection, wait_until
from moving.stage import start_from_file, start_replica

from .group import NAMES, Group, member_flags
from .test_group_cluster_mode import PATIENT


def start_members(servers, home, flags=lambda number: []):
    peers = [f"127.0.0.1:{servers.free_port()}" for _ in NAMES]
    members = []
    for number, own in enumerate(member_flags(home, peers)):
        port = servers.free_port()
        members.append(servers.leasehold(*own, f"--sentinel-port={port}", PATIENT, *flags(number)))
        members[-1].sentinel_port = port
    return members


def names_a_leader(member):
    with suppress(ConnectionError), Connection(member.sentinel_port) as call:
        return call("SENTINEL", "GET-MASTER-ADDR-BY-NAME", "leasehold")


def await_sentinels(members):
    for member in members:
        wait_until(lambda member=member: names_a_leader(member), "a sentinel to name the leader")


@pytest.fixture
def group(servers, tmp_path):
    group = Group(servers, tmp_path, start_members(servers, tmp_path))
    await_sentinels(group.members)
    return group


def start_real_sentinel(servers, path, primary):
    text = (
        f"sentinel monitor leasehold 127.0.0.1 {primary.port} 1\n"
        "sentinel down-after-milliseconds leasehold 1000\n"
    )
    return start_from_file(servers, path, text, "--sentinel", ready_line="+monitor")


def test_clients_outlive_each_member(servers, group):
    lockers = Lockers(servers, "sentinel", [member.sentinel_port for member in group.members])
    alive = list(group.members)
    while alive:
        victim = leader if (leader := group.leader()) in alive else alive[0]
        alive.remove(victim)
        victim.kill()
        lockers.trade()
        victim.start()
        await_sentinels([victim])
    group.check_kept()


def test_what_other_clients_send_and_check(group):
    leader, member = group.leader(), group.follower()
    peers = {it.sentinel_port for it in group.others(member)}

    def entries(reply):
        """Maps, or on RESP2 flat lists."""
        return [
            it if isinstance(it, dict) else dict(zip(it[::2], it[1::2], strict=True))
            for it in reply
        ]

    def lists_the_others(reply):
        return {int(it[b"port"]) for it in entries(reply)} == peers

    def has_the_leader(reply):
        [master] = entries(reply)
        return (master[b"flags"], int(master[b"port"])) == (b"master", leader.port)

    hello = ("HELLO 3", lambda reply: (reply[b"proto"], reply[b"mode"]) == (3, b"sentinel"))
    address = (
        "SENTINEL GET-MASTER-ADDR-BY-NAME leasehold",
        equals([b"127.0.0.1", b"%d" % leader.port]),
    )
    sentinels = ("SENTINEL SENTINELS leasehold", lists_the_others)
    replicas = ("SENTINEL SLAVES leasehold", equals([]))
    masters = ("SENTINEL MASTERS", has_the_leader)
    subscribe = ("SUBSCRIBE +switch-master", equals([b"subscribe", b"+switch-master", 1]))
    handshakes = {
        "go-redis": [hello, *MAINT, *SETINFO, address, sentinels, subscribe],
        "rueidis": [
            hello,
            ("CLIENT TRACKING ON OPTIN", OK),
            *SETINFO,
            ("UNSUBSCRIBE +switch-master", equals([b"unsubscribe", b"+switch-master", 0])),
            subscribe,
            sentinels,
            address,
        ],
        "redisson": [*PING, address, replicas, sentinels],
        "lettuce": [hello, *SETINFO, address, ("PSUBSCRIBE *", equals([b"psubscribe", b"*", 1]))],
        "stackexchange": [
            ("CLIENT SETNAME host(SE.Redis-v3)", OK),
            ("CONFIG GET databases", anything),
            masters,
            ("INFO server", lambda reply: fields(reply)["redis_mode"] == "sentinel"),
            address,
            subscribe,
        ],
        "redis-rs": [*SETINFO, ("ROLE", lambda reply: reply[0] == b"sentinel"), masters, replicas],
    }
    for client, steps in handshakes.items():
        with Connection(member.sentinel_port) as call:
            for line, accepts in steps:
                reply = call(*line.split())
                assert accepts(reply), f"{client}: {line} answered {reply}"
    assert leader.connect()("ROLE")[0] == b"master"


def test_clients_leave_a_frozen_leader(servers, group):
    leader = group.leader()
    ports = [member.sentinel_port for member in [*group.others(leader), leader]]
    lockers = Lockers(servers, "sentinel", ports, only=["node-redis", "ioredis", "redis-py"])
    leader.pause()
    lockers.trade()


def test_clients_go_past_a_sentinel_that_knows_no_leader(servers, group, tmp_path):
    (home := tmp_path / "unformed").mkdir()
    lost = start_members(servers, home)[0]
    assert not names_a_leader(lost)
    Lockers(servers, "sentinel", [it.sentinel_port for it in [lost, *group.members]]).trade()


def test_a_sentinel_that_loses_its_leader_says_so_and_then_closes_every_connection(servers, group):
    leader, (member, other) = group.leader(), group.others(group.leader())
    subscriber, asker = (servers.enter_context(Connection(member.sentinel_port)) for _ in range(2))
    subscriber("SUBSCRIBE", "+odown")
    assert asker("PING") == "PONG"
    other.kill()
    leader.kill()
    assert subscriber.read()[2] == b"master leasehold 127.0.0.1 %d #quorum 2/2" % leader.port
    with pytest.raises(ConnectionError):
        asker("SENTINEL", "MASTERS")
    with pytest.raises(ConnectionError):
        subscriber.read()
    other.start()
    await_sentinels([member])


def test_a_client_of_the_sentinel_can_be_found_and_closed(servers, group):
    port = group.members[0].sentinel_port
    victim, operator = (servers.enter_context(Connection(port)) for _ in range(2))
    victim("CLIENT", "SETNAME", "victim")
    [line] = [line for line in operator("CLIENT", "LIST").splitlines() if b"name=victim" in line]
    assert operator("CLIENT", "KILL", "ID", line.split()[0].removeprefix(b"id=")) == 1
    with pytest.raises(ConnectionError):
        victim.read()


def test_the_ports_that_it_names_are_the_mapped_ones(servers, tmp_path):
    def mapped(number):
        return [
            f"--advertise=localhost:{7000 + number}",
            f"--advertise-sentinel-port={27000 + number}",
        ]

    group = Group(servers, tmp_path, start_members(servers, tmp_path, mapped))
    await_sentinels(group.members)
    leader = group.members.index(group.leader())
    for number, member in enumerate(group.members):
        assert names_a_leader(member) == [b"localhost", b"%d" % (7000 + leader)]
        with Connection(member.sentinel_port, 3) as call:
            others = {
                (it[b"ip"], int(it[b"port"])) for it in call("SENTINEL", "SENTINELS", "leasehold")
            }
        assert others == {(b"localhost", 27000 + other) for other in range(3) if other != number}
        assert "set --advertise-sentinel-port" not in member.log()

    member.kill()
    member.flags.pop()
    member.start()
    assert "set --advertise-sentinel-port" in member.log()


def outline(value):
    """A reply with what two sentinels would not agree on either taken out."""
    if isinstance(value, dict):
        return {name: outline(item) for name, item in value.items()}
    if isinstance(value, list):
        return [outline(item) for item in value]
    if isinstance(value, bytes):
        return re.sub(rb"\b[0-9a-f]{40}\b|\d+", b"N", value)
    return type(value) if isinstance(value, int) else value


def test_it_answers_as_a_real_sentinel(servers, group, tmp_path):
    primary = servers.redis()
    real, second = (start_real_sentinel(servers, tmp_path / name, primary) for name in "xy")
    ports, findings = [real.port, group.members[0].sentinel_port], Findings("sentinel")

    def both(protocol):
        return [servers.enter_context(Connection(port, protocol)) for port in ports]

    for protocol in [2, 3]:
        for lines in paragraphs("sentinel.txt"):
            calls = both(protocol)
            for command in map(str.split, lines):
                replies = (replies_until_ping(call, command) for call in calls)
                findings.compare(command, *replies, [command])
    conclude(findings)

    theirs, ours = both(3)

    def has_reached_the_other():
        found = theirs("SENTINEL", "SENTINELS", "leasehold")
        return [it[b"flags"] for it in found] == [b"sentinel"]

    wait_until(has_reached_the_other, f"it to reach {second.port}")
    for line in [
        "HELLO",
        "CLIENT ID",
        "SENTINEL MYID",
        "SENTINEL GET-MASTER-ADDR-BY-NAME leasehold",
    ]:
        assert outline(ours(*line.split())) == outline(theirs(*line.split())), line
    # Ours have fewer fields, and name a sentinel after its member.
    for line in ["MASTERS", "MASTER leasehold", "SENTINELS leasehold"]:
        replies = (outline(call("SENTINEL", *line.split())) for call in (theirs, ours))
        expected, actual = (it[0] if isinstance(it, list) else it for it in replies)
        if line.startswith("SENTINELS"):
            assert actual.pop(b"name") in (b"b", b"c")
        assert {b"ip", b"port", b"runid", b"flags"} <= set(actual)
        assert actual.items() <= expected.items(), line
    for section in ["server", "sentinel"]:
        expected, actual = (set(outline(call("INFO", section)).split()) for call in (theirs, ours))
        assert actual - expected <= {b"leasehold_version:N.N.N"}
    assert set(ours("COMMAND", "LIST")) - set(theirs("COMMAND", "LIST")) == {b"quit"}


def test_a_failover_brings_the_events_of_a_real_one(servers, group, tmp_path):
    primary = servers.redis()
    replica = start_replica(servers.redis, primary)
    real = start_real_sentinel(servers, tmp_path / "x", primary)
    call = real.connect(3)
    wait_until(
        lambda: [it for it in call("SENTINEL", "REPLICAS", "leasehold") if it[b"runid"]],
        "the replica",
    )

    def events(port, old, find_new):
        with Connection(port) as subscriber:
            subscriber("PSUBSCRIBE", "*")
            old.kill()
            heard = [subscriber.read()[2:]]
            while heard[-1][0] != b"+slave" or b"+switch-master" not in dict(heard):
                heard.append(subscriber.read()[2:])
        for server, word in [(old, b"OLD"), (find_new(), b"NEW")]:
            heard = [[name, text.replace(b"%d" % server.port, word)] for name, text in heard]
        return outline(heard)

    # With the third member frozen, nobody is elected before this one has missed the leader.
    leader, (member, third) = group.leader(), group.others(group.leader())
    third.pause()
    with Connection(member.sentinel_port) as alarm:
        alarm("SUBSCRIBE", "+sdown")
        waking = threading.Thread(target=lambda: (alarm.read(), third.resume()))
        waking.start()
        ours = events(member.sentinel_port, leader, lambda: group.leader(among=[member, third]))
        waking.join()
    theirs = events(real.port, primary, lambda: replica)
    assert [name for name, _ in ours] == b"+sdown +odown +new-epoch +switch-master +slave".split()
    remaining = iter(theirs)
    assert all(event in remaining for event in ours), f"{ours}\nare not in\n{theirs}"
