"""A member that has lost what it promised does not start, and says how to replace it."""

import shutil

import pytest

from .group import cluster_tool, peer_entry, refusal_to_start


def delete(*patterns):
    def damage(directory):
        for pattern in patterns:
            paths = list(directory.glob(pattern))
            assert paths
            for path in paths:
                path.unlink()

    return damage


def overwrite(pattern):
    def damage(directory):
        with min(directory.glob(pattern)).open("r+b") as file:
            file.seek(24)
            file.write(b"damage")

    return damage


DAMAGE = {
    "no synced": delete("member-synced"),
    "no log": delete("member-log-*"),
    "no synced and no log": delete("member-synced", "member-log-*"),
    "no snapshot": delete("member-snapshot-*"),
    "no state": delete("member-state"),
    "only the state": delete("member-synced", "member-log-*", "member-snapshot-*"),
    "a damaged log": overwrite("member-log-*"),
    "a damaged snapshot": overwrite("member-snapshot-*"),
    "a damaged state": overwrite("member-state"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_member_refuses_to_start_and_its_advice_works(group, damage):
    group.await_whole()
    leader, member = group.leader(), group.follower()
    assert member.terminate() == 0
    DAMAGE[damage](member.dir)

    advice = refusal_to_start(member)
    assert "cluster add" in advice
    assert "Restore a backup" not in advice

    shutil.rmtree(member.dir)
    member.start()
    done = cluster_tool(leader, "add", peer_entry(member))
    assert done.returncode == 0, done.stderr
    group.check_kept()
