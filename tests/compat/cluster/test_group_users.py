"""Two teams share one group, through any member and under any leader."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import redis

from harness import PATIENCE, Connection, Error, run, wait_until
from libraries import python_locks, remote_locks
from operations.manual import block

from .group import Group, await_ready, cluster_tool, http_get, member_flags, start_members
from .test_group_libraries import Portalocker

TTL = 600
ROOT = "root-secret"
# Libraries put text of their own before a lock's name. Search has more than a team needs.
USERS = """
user billing on >billing-secret ~*billing:* &*billing:* +@all -@dangerous
user search on >search-secret ~*search:* &*search:* &__* +@all -@dangerous +keys +flushall
"""
node = partial(partial, remote_locks.Remote, "node_locks.cjs")
LIBRARIES = {
    "redis-py": python_locks.RedisPy,
    "python-redis-lock": python_locks.PythonRedisLock,
    "pottery": python_locks.Pottery,
    "portalocker": Portalocker,
    "node-redlock": node("node-redlock-5-one-connection"),
    "redis-semaphore": node("redis-semaphore"),
}


@pytest.fixture
def group(servers, tmp_path):
    """Each member has a copy of the file, as it would on its own machine."""
    peers = [f"127.0.0.1:{servers.free_port()}" for _ in range(3)]
    members = []
    for number, own in enumerate(member_flags(tmp_path, peers)):
        users = tmp_path / f"users-{number}"
        users.write_text(USERS)
        sentinel = servers.free_port()
        flags = [f"--users-file={users}", f"--password={ROOT}", f"--sentinel-port={sentinel}"]
        flags += ["--http-port=0", "--notify-keyspace-events=KEA", "--election-timeout=1200ms"]
        members.append(servers.leasehold(*own, *flags))
        members[-1].users, members[-1].sentinel_port = users, sentinel
    return Group(servers, tmp_path, members, ROOT)


def log_in(member, team, protocol=2):
    call = member.connect()
    assert call("HELLO", protocol, "AUTH", team, f"{team}-secret")
    return call


def hand_over(group, heir):
    done = cluster_tool(heir, "transfer", group.name(heir), f"--password={ROOT}")
    assert done.returncode == 0, done.stderr


def is_refusal(reply):
    return isinstance(reply, Error) and "o permissions" in reply.text


def assert_closed(call):
    with pytest.raises(ConnectionError):
        call.read()


def try_every_route(member, call, theirs):
    """`theirs` maps each of billing's keys to a token, so the guesses are all right."""
    for name, token in theirs.items():
        for words in [
            ["GET", name],
            ["DEL", name],
            ["PEXPIRE", name, 1],
            ["RENAME", name, "search:loot"],
            ["ZINTERSTORE", "search:loot", 1, name],
            ["LOCK.INFO", name],
            ["LOCK.BREAK", name, token],
            ["LOCK.RELEASE", "search:x", "me", "ALSO", name],
            ["LOCK.ACQUIRE", "search:x", "me", 1, "ALSO", name],
            ["EVAL", "return redis.call('DEL', ARGV[1])", 0, name],
            ["PUBLISH", b"__lease@0__:" + name, f"broken {token}"],
        ]:
            assert is_refusal(call(*words)), words
        assert http_get(member, f"/api/lock?db=0&id={name.hex()}", "search:search-secret")[0] == 403
    for line in ["FLUSHALL", "CLIENT KILL USER billing", "CLIENT LIST", "BACKUP.BEGIN", "ACL LOG"]:
        assert is_refusal(call(*line.split())), line
    assert is_refusal(call("PUBLISH", "billing:portalocker", "x"))
    listings = ["KEYS *", "SCAN 0 COUNT 999", "LOCK.LIST 0 COUNT 999", "LOCK.HISTORY"]
    seen = [call(*line.split()) for line in [*listings, "LOCK.BLOCKED", "PUBSUB CHANNELS"]]
    for path in ["activity", "longest", "search?text=:"]:
        status, body = http_get(member, f"/api/{path}", "search:search-secret")
        assert status == 200, body
        seen.append(body)
    assert "search:" in str(seen) and "billing" not in str(seen)


def test_two_teams_cannot_see_or_end_each_others_locks(servers, group):
    leader = group.leader()
    entries = dict(zip(["billing", "search"], group.others(leader), strict=True))
    listener = log_in(entries["search"], "search")
    listener("PSUBSCRIBE", "__*")

    def holder(team, library, lock_of=None, **options):
        login = {"username": team, "password": f"{team}-secret", **options}
        made = LIBRARIES[library]([entries[team].port], f"{lock_of or team}:{library}", **login)
        servers.callback(made.close)
        return made

    holders = [holder(team, library) for team in entries for library in LIBRARIES]
    assert all(each.take(TTL) for each in holders)
    for library in ["redis-py", "python-redis-lock", "portalocker"]:
        with pytest.raises(Exception, match="o permissions"):
            holder("search", library, lock_of="billing").take(TTL)
    billing = log_in(entries["billing"], "billing", 3)
    billing("SET", "billing:lapsed", "me", "PX", 1)
    wait_until(lambda: billing("LOCK.HISTORY"), "the lease to lapse")
    names = billing("SCAN", 0, "COUNT", 999)[1]
    theirs = {name: billing("LOCK.INFO", name)[b"token"] for name in names}
    assert len(theirs) == len(LIBRARIES) - 1

    pool = ThreadPoolExecutor()
    servers.callback(pool.shutdown, wait=False)
    next_holder = holder("billing", "python-redis-lock", socket_timeout=None)
    waiting = pool.submit(next_holder.wait, TTL)
    calls = {member: log_in(member, "search") for member in group.members}
    for member, call in calls.items():
        try_every_route(member, call, theirs)
    leader.kill()
    del calls[leader]
    # These are the next leader's first requests, while it brings the waiter back.
    for call in calls.values():
        call.send("EVAL", "return redis.call('DEL', 'billing:redis-py')", 0)

    def shows_locks(member):
        status, body = http_get(member, "/api/longest", "search:search-secret")
        assert "billing" not in str(body)
        return status == 200

    wait_until(lambda: {shows_locks(member) for member in calls} == {True}, "the page")
    assert all(is_refusal(call.read()) for call in calls.values())
    group.leader(among=list(calls))
    for member, call in calls.items():
        await_ready(member)
        assert call("ACL", "WHOAMI") == b"search"
        try_every_route(member, call, theirs)

    assert billing("LOCK.INFO", "billing:redis-py")[b"holders"][0][b"user"] == b"billing"
    assert not waiting.done()
    assert all(each.extend(TTL) and each.release() for each in holders)
    assert waiting.result(PATIENCE) and next_holder.release()
    listener.send("PING")
    heard = str(list(iter(listener.read, [b"pong", b""])))
    assert "search:redis-py" in heard and "billing" not in heard


def test_a_new_leader_holds_connections_to_its_own_file(group):
    leader = group.leader()
    entry, heir = group.others(leader)
    removed, waiter, subscriber, kept = (
        log_in(entry, team) for team in ["search", "billing", "billing", "billing"]
    )
    stranger = entry.connect()
    assert "NOAUTH" in stranger("PING").text
    token = kept("LOCK.ACQUIRE", "billing:lost", "holder", 600_000)
    waiter.send("LOCK.ACQUIRE", "billing:lost", "next", 600_000, "WAIT", 600_000)
    wait_until(lambda: "next" in str(kept("LOCK.INFO", "billing:lost")), "the waiter")
    subscriber("SUBSCRIBE", "billing:news")

    assert heir.terminate() == 0
    heir.users.write_text("user billing on >billing-secret ~billing:kept +@all\n")
    heir.start()
    await_ready(heir)
    status = partial(cluster_tool, leader, "status", f"--password={ROOT}")
    wait_until(lambda: "users-file" in str(status()), "a warning")
    hand_over(group, heir)

    assert is_refusal(waiter.read())
    assert_closed(removed)
    assert_closed(subscriber)
    assert "NOAUTH" in stranger("PING").text
    assert is_refusal(kept("GET", "billing:lost")) and kept("GET", "billing:kept") is None
    assert group.call(entry, "LOCK.CHECK", "billing:lost", "holder")[0] == token
    assert f'subject="transfer {group.name(heir)}"' in leader.log()


def test_the_leaders_reload_reaches_the_clients_of_every_member(group):
    leader = group.leader()
    removed = [log_in(member, "search") for member in group.members]
    waiters = [log_in(member, "billing") for member in group.members]
    for waiter in waiters:
        waiter.send("BLPOP", "billing:list", 0)
    wait_until(lambda: group.call(leader, "INFO")["blocked_clients"] == 3, "the waiters")
    leader.users.write_text("user billing on >billing-secret +@all\nuser search off\n")
    assert group.call(group.follower(), "ACL", "LOAD")
    for call in removed:
        assert_closed(call)
    assert all(is_refusal(waiter.read()) and waiter("PING") == "PONG" for waiter in waiters)


def test_the_sentinel_leads_a_team_to_the_leader(group):
    ports = [("127.0.0.1", member.sentinel_port) for member in group.members]
    login = {"username": "billing", "password": "billing-secret", "socket_timeout": PATIENCE}
    sentinel = redis.Sentinel(ports, sentinel_kwargs=login, **login)
    with sentinel.master_for("leasehold") as client:
        assert client.lock("billing:job", timeout=TTL).acquire(blocking=False)
    with sentinel.sentinels[0].pubsub() as news:
        news.subscribe("+switch-master")
        assert news.get_message(timeout=PATIENCE)["type"] == "subscribe"
    for each in sentinel.sentinels:
        each.close()
    with Connection(ports[0][1]) as stranger:
        assert "WRONGPASS" in stranger("AUTH", "billing", "guess").text
        assert "NOAUTH" in stranger("SENTINEL", "MASTERS").text


def test_a_leader_with_no_users_file_serves_no_member_that_has_one_and_makes_way(group):
    entry, heir = group.others(group.leader())
    assert heir.terminate() == 0
    heir.flags.remove(f"--users-file={heir.users}")
    heir.start()
    await_ready(heir)
    hand_over(group, heir)
    wait_until(lambda: b"its leader has none" in http_get(entry, "/readyz")[1], "the reason")
    assert b"it has no users file" in http_get(entry, "/api/activity", f"default:{ROOT}")[1]
    assert "which has a users file while this member has none" in heir.log()
    await_ready(entry)
    assert group.leader() is not heir
    assert is_refusal(log_in(entry, "billing")("GET", "kept"))


def test_a_followers_page_does_not_lend_a_user_whose_password_was_not_given(group):
    follower = group.follower()
    follower.users.write_text(USERS + "user default on nopass ~public:* +@read\n")
    follower.process.send_signal(signal.SIGHUP)
    wait_until(lambda: b"does not admit" in http_get(follower, "/api/search?text=k")[1], "refusal")
    assert b"kept" in http_get(follower, "/api/search?text=k", f"default:{ROOT}")[1]


def test_a_certificates_user_holds_through_a_follower_and_a_change_of_leader(servers, tmp_path):
    run("bash", "-ec", block("operations.md", "openssl req"), cwd=tmp_path)
    (tmp_path / "users").write_text("user client on ~client:* +@all\n")
    files = {"cert": "server.pem", "key": "server.key", "client-ca": "ca.pem"}
    flags = [f"--tls-{flag}={tmp_path / name}" for flag, name in files.items()]
    flags += [f"--users-file={tmp_path / 'users'}", "--tls-client-user=cn", f"--password={ROOT}"]
    group = Group(servers, tmp_path, start_members(servers, tmp_path, *flags), ROOT)
    leader, entry = group.leader(), group.follower()
    group.insist(entry, "EXISTS", "kept")
    tls = {"ca_certs": "ca.pem", "certfile": "client.pem", "keyfile": "client.key"}
    tls = {f"ssl_{option}": tmp_path / name for option, name in tls.items()}
    with redis.Redis("127.0.0.1", entry.port, ssl=True, protocol=2, **tls) as client:
        first = client.client_id()
        leader.kill()
        group.leader(among=group.others(leader))
        assert client.reset() and client.client_id() == first
        assert client.acl_whoami() == "client"
        with pytest.raises(redis.exceptions.NoPermissionError):
            client.get("kept")


# It may have to build the release.
@pytest.mark.timeout(1500)
def test_no_client_of_a_users_file_is_forwarded_to_the_first_release(
    servers, tmp_path, first_release
):
    members = start_members(servers, tmp_path, f"--password={ROOT}", program=first_release)
    group = Group(servers, tmp_path, members, ROOT)
    (tmp_path / "users").write_text(USERS)

    def upgrade(member):
        assert member.terminate() == 0
        member.program = os.environ["LEASEHOLD_BIN"]
        member.flags.append(f"--users-file={tmp_path / 'users'}")
        member.start()

    first = group.follower()
    upgrade(first)
    why = "needs every member of the group to be upgraded"
    wait_until(lambda: why in http_get(first, "/readyz")[1].decode(), "the reason")
    assert why in first.connect()("AUTH", ROOT).text
    for member in group.others(first):
        upgrade(member)
    await_ready(first)
    assert is_refusal(log_in(first, "billing")("GET", "kept"))
    group.check_kept()
