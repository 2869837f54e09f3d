"""A majority that can talk serves, over slow links and on slow disks."""

import time

from .delay import proxy
from .namespaces import (
    HOSTS,
    HUB_HOST,
    enter_hub,
    needs_root,
    start_group,
    start_group_on_faulty_disks,
)

pytestmark = needs_root


def test_a_leader_with_slow_links_serves_or_makes_way(servers, tmp_path):
    hub, targets, distant = enter_hub(servers), dict(enumerate(HOSTS, 7001)), set()
    servers.enter_context(proxy(HUB_HOST, targets, lambda *ends: 0.09 * bool(distant & {*ends})))
    group = start_group(servers, tmp_path, hub=hub, peers=[f"{HUB_HOST}:{p}" for p in targets])
    leader = group.leader()
    distant.add(leader.host)
    # A leader that hears none of its heartbeats' answers still serves for this long.
    time.sleep(1)
    for member in group.others(leader):
        assert group.insist(member, "LOCK.ACQUIRE", member.host, "me", 60_000) > group.token


def test_a_leader_is_elected_on_slow_disks(servers, tmp_path):
    group = start_group_on_faulty_disks(servers, tmp_path)
    leader = group.leader()
    for member in group.members:
        member.dir.with_name("slow").touch()
    leader.kill()
    for member in group.others(leader):
        assert group.insist(member, "LOCK.ACQUIRE", member.host, "me", 60_000) > group.token
