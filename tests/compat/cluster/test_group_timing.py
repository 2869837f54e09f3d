"""--election-timeout, --priority and --auto-init."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wait_until

from .delay import FAR_HOST, far_away
from .group import Group, await_ready, cluster_tool, member_flags, refusal_to_start, start_members

SECONDS = int(os.environ.get("LEASEHOLD_DISTANT_SECONDS", "2"))


@pytest.mark.timeout(180 + SECONDS)
def test_members_150_ms_apart_hold_one_leader_under_load(servers, tmp_path):
    ports = [servers.free_port() for _ in range(3)]
    servers.enter_context(far_away(ports, 0.150))
    flags = member_flags(tmp_path, [f"{FAR_HOST}:{port}" for port in ports])
    members = [servers.leasehold(*own, "--election-timeout=2s") for own in flags]
    group = Group(servers, tmp_path, members)
    leader = group.leader()
    term, end = group.insist(leader, "INFO", "cluster")["cluster_term"], time.monotonic() + SECONDS

    def work(number):
        group.insist(members[number % 3], "EXISTS", "kept")
        call, count = members[number % 3].connect(), 0
        while not count or time.monotonic() < end:
            count, asked = count + 1, time.monotonic()
            assert call("INCR", f"count-{number}") == count
            assert time.monotonic() - asked >= 0.150
            assert call("LOCK.ACQUIRE", f"lock-{number}", "me", 60_000) > group.token
            assert call("LOCK.RELEASE", f"lock-{number}", "me") == 1
        return 3 * count

    with ThreadPoolExecutor(12) as pool:
        print(sum(pool.map(work, range(12))), "requests")
    assert group.leader() is leader
    assert group.insist(leader, "INFO", "cluster")["cluster_term"] == term


def test_the_member_with_the_highest_priority_comes_to_lead(servers, tmp_path):
    members = start_members(servers, tmp_path, "--election-timeout=300ms", "--priority", "-1")
    members[2].flags.append("--priority=3")
    members[2].restart()
    group = Group(servers, tmp_path, members)
    wait_until(lambda: group.leader() is members[2], "the preferred member to lead")
    group.check_kept()


def test_a_group_forms_by_itself_and_then_keeps_its_start_wait(servers, tmp_path):
    members = start_members(servers, tmp_path, "--auto-init", "--start-wait=1h")
    for member in members:
        wait_until(lambda m=member: "LOADING" in m.connect()("SET", "job", "me").text, "-LOADING")


def test_a_group_that_has_formed_by_itself_does_not_form_again(servers, tmp_path):
    members = start_members(servers, tmp_path, "--auto-init", "--start-wait=1ms")
    for member in members:
        await_ready(member)
    for member in members[:2]:
        member.kill()
        member.dir.rename(member.dir.with_name("lost"))
    for member in members[:2]:
        member.start()
    for member in members[:2]:
        wait_until(lambda m=member: "c is in a group already" in m.log(), "its refusal")
        assert "in no group yet" in cluster_tool(member, "status").stderr


def test_forming_unattended_needs_a_start_wait(servers, tmp_path):
    member = start_members(servers, tmp_path)[0]
    member.terminate()
    member.flags.append("--auto-init")
    assert "Set --start-wait" in refusal_to_start(member)
