"""With --cluster-mode, clients of Redis Cluster find every member, and outlive each."""

import pytest
import redis

from clients.remote import Lockers
from clients.test_replayed_handshakes import HELLO_3, MAINT, OK, SETINFO
from harness import PATIENCE, Connection, Error, run, wait_until

from .changes import kill, transfer
from .group import Group, start_members

# These also ask the replicas for the slots, so one address is enough for them.
LEARNERS = ["redis-py", "valkey-glide", "ioredis"]
OTHERS = ["node-redis", "phpredis", "Predis", "redis-rb", "redigo"]
# Many clients start at once, and most do not outlive an election in their first connection.
PATIENT = "--election-timeout=1s"


@pytest.fixture
def group(servers, tmp_path):
    group = Group(servers, tmp_path, start_members(servers, tmp_path, "--cluster-mode", PATIENT))
    await_listed(group, group.members)
    return group


def listed(call):
    """The ports in CLUSTER SLOTS, the master's first."""
    [[first, last, *nodes]] = call("CLUSTER", "SLOTS")
    assert (first, last) == (0, 16383)
    assert {host for host, *_ in nodes} == {b"127.0.0.1"}
    return [port for _, port, *_ in nodes]


def await_listed(group, members):
    group.insist(members[0], "EXISTS", "kept")
    with Connection(members[0].port) as call:
        ports = sorted(member.port for member in members)
        wait_until(lambda: sorted(listed(call)) == ports, "the members that are up to be listed")


def nodes(call):
    """By port: id, flags, master, link and slots."""
    lines = [line.split() for line in call("CLUSTER", "NODES").decode().splitlines()]
    return {int(it[1].split(":")[1].split("@")[0]): [it[0], *it[2:4], *it[7:]] for it in lines}


def test_clients_outlive_each_member(servers, group):
    first = group.leader()
    clients = Lockers(servers, "cluster", [first.port], only=LEARNERS)
    seeds = [member.port for member in group.members]
    clients.join(Lockers(servers, "cluster", seeds, only=OTHERS))
    alive = list(group.members)
    while alive:
        victim = leader if (leader := group.leader()) in alive else alive[0]
        alive.remove(victim)
        victim.kill()
        await_listed(group, group.others(victim))
        clients.trade()
        victim.start()
        await_listed(group, group.members)
    group.check_kept()


def test_every_member_describes_the_same_shard_and_serves_every_key(group):
    leader, (near, far) = group.leader(), group.others(group.leader())
    calls = {member.port: member.connect() for member in group.members}
    ids = {port: call("CLUSTER", "MYID").decode() for port, call in calls.items()}
    assert len(set(ids.values())) == 3
    for dialled, call in calls.items():
        assert listed(call)[0] == leader.port
        me = dict.fromkeys(ids, "") | {dialled: "myself,"}
        assert nodes(call) == {
            port: [id, f"{me[port]}master", "-", "connected", "0-16383"]
            if port == leader.port
            else [id, f"{me[port]}slave", ids[leader.port], "connected"]
            for port, id in ids.items()
        }
        assert [call("READONLY"), call("MSET", "a", dialled, "b", 2)] == ["OK", "OK"]
    call = near.connect(3)
    assert len(call("CLUSTER", "REPLICAS", ids[leader.port])) == 2
    assert call("CLUSTER", "REPLICAS", ids[far.port]).text.endswith("is not a master")
    assert "All 16384 slots covered" in run("redis-cli", "--cluster", "check", near.url[8:])

    far.kill()
    await_listed(group, [leader, near])
    assert nodes(call)[far.port][1::2] == ["slave,fail", "disconnected"]
    [shard] = call("CLUSTER", "SHARDS")
    assert {node[b"port"]: (node[b"role"], node[b"health"]) for node in shard[b"nodes"]} == {
        leader.port: (b"master", b"online"),
        near.port: (b"replica", b"online"),
        far.port: (b"replica", b"fail"),
    }


@pytest.mark.parametrize("client", ["go-redis", "rueidis"])
def test_what_go_clients_send_when_given_three_addresses(group, client):
    """Both ask any of them for the slots, and send everything to the first node of the answer."""
    greeting = {
        "go-redis": [*MAINT, *SETINFO],
        "rueidis": [("CLIENT TRACKING ON OPTIN", OK), *SETINFO],
    }[client]
    for member in group.members:
        call = member.connect()
        hello = call(*HELLO_3[0][0].split())
        # From version 8 rueidis would ask for the shards.
        assert (hello[b"mode"], hello[b"version"][:2]) == (b"cluster", b"7.")
        assert all(accepts(call(*line.split())) for line, accepts in greeting)
        commands = {command[0]: command for command in call("COMMAND")}
        assert {len(command) for command in commands.values()} == {10}
        assert commands[b"set"][3:6] == [1, 1, 1]
        with Connection(listed(call)[0]) as master:
            assert master("SET", f"job:{member.port}", "me", "PX", 600_000, "NX") == "OK"
        assert call("SET", f"job:{member.port}", "you", "NX") is None


def test_what_redisson_sends(group):
    """It reads the nodes, and uses sharded channels for its locks if the last probe succeeds."""
    call, waiter = (group.follower().connect() for _ in range(2))
    assert [it[3:] for it in nodes(call).values() if "master" in it[1]] == [
        ["connected", "0-16383"]
    ]
    assert b"cluster_state:ok\r\n" in call("CLUSTER", "INFO")
    assert b"connected_slaves:0\r\n" in call("INFO", "replication")
    assert [call("READONLY"), call("PUBSUB", "NUMPAT")] == ["OK", 0]
    assert call("PUBSUB", "SHARDNUMSUB", 0) == [b"0", 0]
    waiter("SSUBSCRIBE", "freed:{job}")
    assert call("EVAL", "return redis.call(ARGV[1], KEYS[1], 0)", 1, "freed:{job}", "SPUBLISH") == 1
    assert waiter.read() == [b"smessage", b"freed:{job}", b"0"]


def test_a_member_with_no_leader_sends_clients_on_to_their_next_address(servers, group, tmp_path):
    (home := tmp_path / "unformed").mkdir()
    lost = start_members(servers, home, "--cluster-mode")[0]
    call = lost.connect()
    assert call("CLUSTER", "INFO").startswith(b"cluster_state:fail\r\n")
    for question in ["SLOTS", "SHARDS", "NODES"]:
        reply = call("CLUSTER", question)
        assert isinstance(reply, Error) and reply.text.startswith("CLUSTERDOWN")
    Lockers(
        servers, "cluster", [lost.port, group.members[0].port], only=[*LEARNERS, "node-redis"]
    ).trade()


@pytest.mark.parametrize("change", [kill, transfer])
def test_sharded_subscriptions_and_queued_questions_outlive_the_leader(group, change):
    leader, follower = group.leader(), group.follower()
    subscriber, call = follower.connect(), follower.connect()
    assert subscriber("SSUBSCRIBE", "news") == [b"ssubscribe", b"news", 1]
    assert [call("MULTI"), call("CLUSTER", "KEYSLOT", "foo")] == ["OK", "QUEUED"]

    change(group, leader)

    assert call("EXEC") == [12182]
    assert call("PUBSUB", "SHARDNUMSUB", "news") == [b"news", 1]
    assert call("PUBSUB", "SHARDCHANNELS") == [b"news"]
    assert [call("PUBLISH", "news", "plain"), call("SPUBLISH", "news", "hello")] == [0, 1]
    assert subscriber.read() == [b"smessage", b"news", b"hello"]
    subscriber.close()
    wait_until(lambda: call("PUBSUB", "SHARDCHANNELS") == [], "the subscription to end")


def test_redis_py_routes_native_leases_and_sharded_messages(servers, group):
    leader = group.leader()
    client = redis.RedisCluster("127.0.0.1", leader.port, socket_timeout=PATIENCE)
    servers.callback(client.close)
    with client.pubsub() as news:
        news.ssubscribe("news")
        assert wait_until(news.get_sharded_message, "the confirmation")["type"] == "ssubscribe"
        assert client.spublish("news", "hello") == 1
        assert wait_until(news.get_sharded_message, "the message")["data"] == b"hello"
    assert client.execute_command("LOCK.ACQUIRE", "a", "me", 600_000, "ALSO", "b") > group.token
    leader.kill()
    assert client.execute_command("LOCK.ACQUIRE", "b", "you", 600_000) is None
