"""Any member serves HTTP, and its statuses stay true while members fail."""

from cluster.group import Group, start_members
from harness import wait_until

from .client import Api, basic

HOUR = 3_600_000


def test_a_wait_outlasts_the_leader_and_ends_in_doubt_without_a_majority(servers, tmp_path):
    members = start_members(servers, tmp_path, "--api-port=0", "--password=sesame")
    group = Group(servers, tmp_path, members, "sesame")
    group.check_kept()
    leader = group.leader()
    near, far = group.others(leader)

    def on(member):
        return Api(member, basic(":sesame"))

    first = on(leader).post("job/acquire", ttl_ms=HOUR, owner="first").ok()["token"]
    gone = on(far).begin("job/acquire", ttl_ms=HOUR, owner="gone", wait_ms=HOUR)
    on(near).await_waiters("job", 1)
    waiter = on(near).begin("job/acquire", ttl_ms=HOUR, owner="second", wait_ms=HOUR)
    on(far).await_waiters("job", 2)
    gone.connection.close()
    on(far).await_waiters("job", 1)

    leader.kill()
    wait_until(lambda: on(far).post("job/release", owner="first").status == 200, "a new leader")
    assert waiter.answer().ok()["token"] > first

    waiter.begin("job/acquire", ttl_ms=HOUR, owner="third", wait_ms=HOUR)
    on(far).await_waiters("job", 1)
    far.kill()
    assert waiter.answer().problem() == (504, "UNKNOWN")
    assert on(near).post("other/acquire", ttl_ms=HOUR).problem()[0] == 503
