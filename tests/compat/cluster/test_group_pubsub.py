"""portalocker's lock is a subscription, so only a leader may say who is subscribed."""

import shutil

import portalocker
import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from harness import PATIENCE, Connection, Error, wait_until

PUBSUB = [
    "SUBSCRIBE job",
    "PSUBSCRIBE job*",
    "PUBLISH job hello",
    "PUBSUB NUMSUB job",
    "PUBSUB CHANNELS",
    "PUBSUB NUMPAT",
    "SSUBSCRIBE job",
    "SPUBLISH job hello",
    "PUBSUB SHARDNUMSUB job",
    "PUBSUB SHARDCHANNELS",
]


def take(servers, member):
    client = redis.Redis.from_url(member.url, decode_responses=True, retry=Retry(NoBackoff(), 0))
    servers.callback(client.close)
    options = {"timeout": 2, "unavailable_timeout": PATIENCE, "interrupt_on_lost": False}
    lock = portalocker.RedisLock("job", client, **options)
    lock.acquire(fail_when_locked=True)
    return lock


def is_down(member, command):
    with Connection(member.port) as call:
        reply = call(*command.split())
    return isinstance(reply, Error) and reply.text.startswith("CLUSTERDOWN")


def assert_takes_no_part(servers, member):
    with pytest.raises((redis.RedisError, portalocker.LockException)):
        take(servers, member).release()
    assert [command for command in PUBSUB if not is_down(member, command)] == []


def test_an_emptied_follower_does_not_grant_a_held_lock(servers, group):
    leader, follower = group.leader(), group.follower()
    servers.callback(take(servers, leader).release)
    follower.kill()
    shutil.rmtree(follower.dir)
    follower.start()
    assert_takes_no_part(servers, follower)


@pytest.mark.parametrize("role", ["leader", "follower"])
def test_a_member_that_has_lost_its_majority_grants_nothing(servers, group, role):
    member = getattr(group, role)()
    for other in group.others(member):
        other.kill()
    wait_until(lambda: group.insist(member, "INFO", "cluster")["cluster_ready"] == 0, "the loss")
    assert_takes_no_part(servers, member)
