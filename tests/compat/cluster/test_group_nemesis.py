"""Faults drawn from a seed strike real processes under load, and the clients' history is checked.

LEASEHOLD_NEMESIS_SEED and LEASEHOLD_NEMESIS_SECONDS choose the run. Add -s to watch it.
"""

import os
import random
import select
import time
from contextlib import ExitStack, contextmanager
from functools import partial

import pytest

from .load import Load
from .namespaces import cut_off, needs_root, reconnect, start_group_on_faulty_disks

SEED = int(os.environ.get("LEASEHOLD_NEMESIS_SEED", "1"))
SECONDS = float(os.environ.get("LEASEHOLD_NEMESIS_SECONDS", "30"))

pytestmark = needs_root


@contextmanager
def killed(member):
    member.kill()
    yield
    member.start()


@contextmanager
def terminated(member):
    assert member.terminate() == 0
    yield
    member.start()


@contextmanager
def frozen(member):
    member.pause()
    yield
    member.resume()


@contextmanager
def partitioned(hooks, member):
    cut_off(member, hooks)
    yield
    reconnect(member)


@contextmanager
def stalled(member):
    sign = member.dir.with_name("stalled")
    sign.touch()
    yield
    sign.unlink()


FAULTS = {
    "kill -9": killed,
    "SIGTERM": terminated,
    "SIGSTOP": frozen,
    "a partition": partial(partitioned, ["input", "output"]),
    "lost input": partial(partitioned, ["input"]),
    "lost output": partial(partitioned, ["output"]),
    "a stalled disk": stalled,
}


@pytest.fixture
def group(servers, tmp_path):
    return start_group_on_faulty_disks(servers, tmp_path)


def strike(group, load, dice, faults):
    """Gives each member its fault for a while, and waits until all is well again."""
    seconds = dice.uniform(0.2, 2)
    with ExitStack() as healing:
        for member, fault in faults.items():
            print(f"{time.strftime('%X')} {fault} for {group.name(member)}, {seconds:.1f} s")
            healing.enter_context(FAULTS[fault](member))
        time.sleep(seconds)
    group.await_whole()
    load.await_progress()


def play_round(group, dice):
    """Every fault strikes one member, and then two or three members are struck at once."""
    with Load(group.members, dice.random()) as load:
        load.await_progress()
        for fault in dice.sample(list(FAULTS), len(FAULTS)):
            leader = group.leader()
            victim = dice.choice([leader] * 4 + group.others(leader))
            load.take_interruptions([])
            strike(group, load, dice, {victim: fault})
            noticed = load.take_interruptions(group.others(victim))
            assert not noticed, f"clients of other members noticed {fault}"
        victims = dice.sample(group.members, dice.randint(2, 3))
        strike(group, load, dice, {victim: dice.choice(list(FAULTS)) for victim in victims})
    return load.history


@pytest.mark.timeout(SECONDS + 600)
def test_clients_see_one_server_whatever_strikes(group):
    print(f"LEASEHOLD_NEMESIS_SEED={SEED}")
    dice, end, last_token = random.Random(SEED), time.monotonic() + SECONDS, group.token
    # Each round has a history of its own, so a long run takes no more memory than a short one.
    while time.monotonic() < end:
        history = play_round(group, dice)
        assert min(history.tokens).value > last_token
        last_token = max(history.tokens).value
        group.check_kept()
        print(", ".join(f"{len(seen)} {kind}" for kind, seen in vars(history).items()))


def test_stalled_disks_hold_back_a_grant(group):
    """This also shows that the library reaches the server's syncs."""
    call = group.leader().connect()
    with ExitStack() as healing:
        for member in group.members:
            healing.enter_context(stalled(member))
        call.send("LOCK.ACQUIRE", "job", "me", 60_000)
        is_answered = select.select([call.socket], [], [], 0.3)[0]
        # The leader may give up and close the connection, which grants nothing.
        assert not is_answered or not call.socket.recv(1).startswith(b":")
    assert group.insist(group.leader(), "LOCK.ACQUIRE", "job", "me", 60_000) > group.token
