"""The ways in which a leader loses its place. Each returns once another leads and all are up."""

from .group import cluster_tool


def transfer(group, leader, *name):
    done = cluster_tool(leader, "transfer", *name)
    assert done.returncode == 0, done.stderr
    assert group.leader() is not leader
    group.await_whole()


def transfer_by_name(group, leader, successor=None):
    successor = successor or group.others(leader)[-1]
    transfer(group, leader, group.name(successor))
    assert group.leader() is successor


def replace(group, leader, bring_back):
    successor = group.leader(among=group.others(leader))
    group.insist(successor, "EXISTS", "kept")
    bring_back()
    group.await_whole()


def terminate(group, leader):
    assert leader.terminate() == 0
    replace(group, leader, leader.start)


def kill(group, leader):
    leader.kill()
    replace(group, leader, leader.start)


def freeze(group, leader):
    leader.pause()
    replace(group, leader, leader.resume)


CHANGES = [terminate, kill, freeze, transfer, transfer_by_name]
