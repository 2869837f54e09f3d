"""Real clients compete for a lock while the leader is cut off from the other members."""

import pytest
import redis

from harness import wait_until

from .namespaces import HOSTS, cut_off, needs_root, reconnect, start_group

pytestmark = needs_root


@pytest.fixture
def group(servers, tmp_path):
    group = start_group(servers, tmp_path, "--sentinel-port=26379")
    group.start_workers(*([f"{host}:{port}" for host in HOSTS] for port in (6379, 26379)))
    return group


def is_down(group, member):
    try:
        group.call(member, "GET", "kept")
    except redis.RedisError as error:
        return isinstance(error, redis.exceptions.ClusterDownError)
    return False


def test_the_leader_is_cut_off_in_both_directions_and_in_each(group):
    for hooks in (["input", "output"], ["input"], ["output"]):
        leader = group.leader()
        cut_off(leader, hooks)
        wait_until(lambda leader=leader: is_down(group, leader), "-CLUSTERDOWN")
        assert group.insist(leader, "INFO", "cluster")["cluster_ready"] == 0
        group.await_progress()
        reconnect(leader)
        group.insist(leader, "PING")
    group.check()
