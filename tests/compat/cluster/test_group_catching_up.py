"""Members that were away: readiness, a snapshot with a kill in it, and two of five down."""

import json
import os
import secrets

import pytest

from harness import PATIENCE, wait_until

from .group import Group, await_ready, cluster_tool, http_get, start_members
from .load import Load

LEASES = int(os.environ.get("LEASEHOLD_SNAPSHOT_LEASES", "2000"))
SLOW = PATIENCE + LEASES // 5000
RECENT_MEBIBYTES = 4
FILL = """local first = tonumber(ARGV[1])
for n = first, first + 499 do redis.call('set', 'lease:' .. n, 'owner', 'NX', 'PX', 86400000) end"""


def own_commit_index(member):
    return int(json.loads(http_get(member, "/api/overview")[1])["info"]["cluster_commit_index"])


def test_a_member_is_not_ready_until_it_has_caught_up(group):
    leader, away = group.leader(), group.follower()
    away.kill()
    call = leader.connect()
    for number in range(150):
        assert call("SET", f"key-{number}", "x" * 20_000) == "OK"
    goal = own_commit_index(leader)
    away.start()
    await_ready(away)
    assert own_commit_index(away) >= goal


def make_leader(group, member):
    def leads():
        return cluster_tool(member, "transfer", group.name(member)).returncode == 0

    wait_until(leads, "a transfer", SLOW)


def cut_log(group, member):
    make_leader(group, member)
    saves = group.insist(member, "INFO")["rdb_saves"]
    group.insist(member, "BGSAVE")
    wait_until(lambda: group.insist(member, "INFO")["rdb_saves"] > saves, "a snapshot", SLOW)


@pytest.mark.timeout(6 * SLOW)
@pytest.mark.parametrize("victim", ["receiver", "leader"])
def test_a_member_catches_up_by_a_snapshot_under_load_despite_a_kill(servers, tmp_path, victim):
    group = Group(servers, tmp_path, start_members(servers, tmp_path, "--script-timeout=30s"))
    away = group.follower()
    staying = group.others(away)
    away.kill()
    call = staying[0].connect()
    for first in range(0, LEASES, 500):
        assert call("EVAL", FILL, 0, first) is None
    # Members keep the latest part of the log beside a snapshot.
    for _ in range(RECENT_MEBIBYTES + 1):
        assert call("SET", "filler", "x" * (1 << 20), "PX", 1000) == "OK"
    for member in staying:
        cut_log(group, member)

    with Load(staying[:1]) as load:
        load.await_progress()
        away.start()
        wait_until(lambda: "from the leader's snapshot" in away.log(), "the snapshot", SLOW)
        (away if victim == "receiver" else staying[1]).restart()
        for member in group.members:
            wait_until(lambda m=member: http_get(m, "/readyz")[0] == 200, "/readyz", SLOW)
    make_leader(group, away)
    call = away.connect()
    for first in range(0, LEASES, 500):
        assert call("EXISTS", *(f"lease:{n}" for n in range(first, first + 500))) == 500
    group.check_kept()


def test_five_members_serve_with_two_down_and_stop_with_three(servers, tmp_path):
    (tmp_path / "secret").write_text(secrets.token_hex(16))
    listed = ",".join(f"{name}=127.0.0.1:{servers.free_port()}" for name in "abcde")
    flags = [f"--cluster={listed}", f"--cluster-secret-file={tmp_path / 'secret'}", "--http-port=0"]
    members = {name: servers.leasehold(f"--node={name}", *flags) for name in "abcde"}
    assert cluster_tool(members["e"], "init").returncode == 0

    def await_tolerance(count):
        words = f"can take {count} more"
        wait_until(lambda: words in cluster_tool(members["e"], "status").stdout, words)

    await_tolerance(2)
    assert cluster_tool(members["e"], "transfer", "a").returncode == 0
    with Load([members["e"]]) as load:
        load.await_progress()
        members["a"].kill()
        members["b"].kill()
        load.await_progress()
        await_tolerance(0)
        members["c"].pause()
        for name in "de":
            wait_until(lambda n=name: http_get(members[n], "/readyz")[0] == 503, "the outage")
        members["c"].resume()
        members["a"].start()
        members["b"].start()
        await_tolerance(2)
