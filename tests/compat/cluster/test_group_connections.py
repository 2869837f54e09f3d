"""A connection to a member that stays up outlives the leader, with all that it had."""

import json

import pytest

from harness import Push, wait_until

from .changes import CHANGES, transfer
from .group import await_ready, http_get
from .load import Load

every_change = pytest.mark.parametrize("change", CHANGES)


def address(call):
    return b"%b:%d" % (call.socket.getsockname()[0].encode(), call.socket.getsockname()[1])


def test_a_rolling_restart_costs_only_the_connections_of_the_member_that_stops(group):
    with Load(group.members) as load:
        load.await_progress()
        leader = group.leader()
        for member in [leader, *group.others(leader)]:
            assert member.terminate() == 0
            member.start()
            await_ready(member)
            load.await_progress()
            assert not load.take_interruptions(group.others(member))
    group.check_kept()


def test_a_transfer_keeps_the_old_leaders_own_clients(group):
    with Load(group.members) as load:
        for _ in range(3):
            load.await_progress()
            transfer(group, group.leader())
    assert not load.take_interruptions(group.members)


@every_change
def test_a_connection_keeps_its_state(group, change):
    leader, follower = group.leader(), group.follower()
    call, subscriber, tracker = (follower.connect(protocol=3) for _ in range(3))
    assert subscriber("SUBSCRIBE", "news") == [b"subscribe", b"news", 1]
    assert tracker("CLIENT", "TRACKING", "ON") == "OK"
    assert tracker("GET", "kept") == b"test"
    for command in ["SELECT 5", "CLIENT SETNAME worker", "SET count 1", "WATCH count", "MULTI"]:
        assert call(*command.split()) == "OK"
    assert call("INCR", "count") == "QUEUED"

    change(group, leader)

    assert call("CLIENT", "GETNAME") == "QUEUED"
    assert call("EXEC") == [2, b"worker"]
    assert call.ask("GET", "nothing").kind == "_"
    assert call("PUBSUB", "NUMSUB", "news") in ([b"news", 1], {b"news": 1})
    assert call("PUBLISH", "news", "hello") == 1
    assert subscriber.read() == [b"message", b"news", b"hello"]
    group.insist(follower, "SET", "kept", "changed")
    invalidation = tracker.read()
    assert isinstance(invalidation, Push) and invalidation[0] == b"invalidate"


def queue_five(group, leader, command, count_waiters):
    """Through the two followers in turn, so that no one member knows the whole order."""
    waiters = []
    for number in range(5):
        waiters.append(group.others(leader)[number % 2].connect())
        waiters[-1].send(*command(number))
        wait_until(lambda: count_waiters() == len(waiters), "the waiter to queue")
    return waiters


@every_change
def test_waiters_keep_their_order_and_reports_their_addresses(group, change):
    leader, holder = group.leader(), group.follower().connect(protocol=3)
    holder("CLIENT", "SETNAME", "first")
    broken = holder("LOCK.ACQUIRE", "past", "holder", 600_000)
    assert holder("LOCK.BREAK", "past", broken) == 1
    token = holder("LOCK.ACQUIRE", "job", "holder", 600_000)
    waiters = queue_five(
        group,
        leader,
        lambda number: ("LOCK.ACQUIRE", "job", number, 600_000, "WAIT", 600_000),
        lambda: holder("LOCK.INFO", "job")[b"waiter_count"],
    )

    change(group, leader)

    report = holder("LOCK.INFO", "job")
    assert [each[b"address"] for each in report[b"waiters"]] == list(map(address, waiters))
    for (lease,) in (report[b"holders"], holder("LOCK.HISTORY")):
        assert (lease[b"address"], lease[b"client_name"]) == (address(holder), b"first")
    assert holder("LOCK.RELEASE", "job", "holder") == 1
    for number, waiter in enumerate(waiters):
        earlier, token = token, waiter.read()
        assert token > earlier
        assert waiter("LOCK.RELEASE", "job", number) == 1


@every_change
def test_blpop_keeps_its_order(group, change):
    leader = group.leader()
    waiters = queue_five(
        group,
        leader,
        lambda _: ("BLPOP", "signals", 600),
        lambda: group.insist(leader, "INFO", "clients")["blocked_clients"],
    )
    change(group, leader)
    group.call(group.leader(), "RPUSH", "signals", *range(5))
    assert [waiter.read() for waiter in waiters] == [[b"signals", b"%d" % n] for n in range(5)]


def test_every_members_status_page_shows_the_groups_locks_and_its_leader(group):
    def api(member, path):
        status, body = http_get(member, f"/api/{path}")
        assert status == 200, body
        return json.loads(body)

    group.await_whole()
    for member in group.members:
        assert [lock["name"] for lock in api(member, "search?text=kep")["locks"]] == ["kept"]
        assert [lock["name"] for lock in api(member, "longest")["expiring"]] == ["kept"]
        assert '"owner": "test"' in json.dumps(api(member, f"lock?db=0&id={b'kept'.hex()}"))
        assert api(member, "overview")["info"]["cluster_leader"] == group.name(group.leader())
