"""Fencing, the seat shop, the rate limit, leader election and the cron job."""

import os
import signal
import sqlite3
import subprocess
from contextlib import closing

import pytest

from harness import PATIENCE, REPOSITORY, wait_until


@pytest.mark.parametrize("program", ["fencing.py", "fencing_with_lock.py"])
@pytest.mark.parametrize("wakes", ["before the next holder writes", "after it"])
def test_a_paused_holders_write_is_rejected(recipe, tmp_path, program, wakes):
    bank = tmp_path / "bank.db"
    paused = recipe(program, bank, 10)
    assert paused.read().startswith("read 0")
    paused.signal(signal.SIGSTOP)
    successor = recipe(program, bank, 200)
    assert successor.read().startswith("read 0")
    if wakes == "after it":
        assert successor.ask() == "wrote 200"
    paused.signal(signal.SIGCONT)
    assert paused.ask().startswith("rejected")
    assert (paused.finish(), successor.finish()) == (1, 0)
    with closing(sqlite3.connect(bank)) as db:
        assert db.execute("SELECT balance FROM account").fetchall() == [(200,)]


@pytest.fixture
def cart(recipe, call):
    call("LOCK.STOCK", "concert", "SET", 5)

    def reserve(seats, seconds=600):
        buyer = recipe("seat_shop.py", "concert", seats, seconds)
        assert buyer.read() == "reserved"
        return buyer

    return reserve


def test_a_buyer_changes_the_quantity_and_buys(cart, call, recipe):
    buyer = cart(2)
    assert buyer.ask("4") == "kept"
    assert buyer.ask("6").startswith("not enough seats")
    assert call("LOCK.STOCK", "concert") == [5, 1]
    assert buyer.ask("3") == "kept"
    assert buyer.ask("Buy").startswith("bought")
    assert call("LOCK.STOCK", "concert") == [2, 2]
    assert recipe("seat_shop.py", "concert", 3, 600).read() == "sold out"


def test_a_buyer_is_asked_when_others_want_the_seats(cart, recipe):
    buyer = cart(4)
    rival = recipe("seat_shop.py", "concert", 2, 600)
    assert buyer.read().endswith("still there?")
    assert buyer.ask("yes") == "kept"
    assert buyer.ask("3") == "kept"
    assert rival.read() == "reserved"


def test_an_abandoned_cart_lapses(cart, call):
    absent = cart(5, seconds=1)
    assert cart(5).ask("buy").startswith("bought")
    absent.type("buy")
    assert list(iter(absent.read, None))[-1] == "the cart has lapsed"
    assert call("LOCK.STOCK", "concert") == [0, 0]


def test_a_repeated_commit_sells_the_seats_once(cart, call, server):
    buyer = cart(2)
    server.pause()  # The first commit waits in the socket, and takes effect unanswered.
    assert buyer.ask("buy") == "no answer; trying again"
    server.resume()
    assert list(iter(buyer.read, None))[-1].startswith("bought")
    assert call("LOCK.STOCK", "concert") == [3, 3]


def test_workers_share_a_rate_limit(recipe, server):
    workers = [recipe("rate_limit.py", 3, 600, 4) for _ in range(2)]
    watcher = server.connect(3)

    def info():
        return watcher("LOCK.INFO", "rate:partner-api")

    wait_until(lambda: (info()[b"holder_count"], info()[b"waiter_count"]) == (3, 2), "the limit")
    assert sum(worker.lines.qsize() for worker in workers) <= 3


def test_the_rate_limit_frees_places_by_expiry(recipe):
    workers = [recipe("rate_limit.py", 2, 0.2, 4) for _ in range(3)]
    assert len({worker.read_token("call") for worker in workers for _ in range(4)}) == 12
    assert [worker.finish() for worker in workers] == [0, 0, 0]


def test_leadership_passes_on_and_the_old_leader_stands_again(recipe, server):
    first = recipe("leader.py", 3)
    terms = [first.read_token("leading")]
    second = recipe("leader.py", 3)
    watcher = server.connect(3)
    wait_until(lambda: watcher("LOCK.INFO", "leader")[b"waiters"], "a second candidate")
    assert second.lines.empty()

    first.signal(signal.SIGSTOP)
    terms.append(second.read_token("leading"))
    first.signal(signal.SIGCONT)
    assert first.read() == "stepped down"
    second.signal(signal.SIGKILL)
    terms.append(first.read_token("leading"))
    assert terms[0] < terms[1] < terms[2]


def test_the_cron_job_runs_on_one_host(server, tmp_path):
    line = (REPOSITORY / "docs/recipes/crontab").read_text().splitlines()[-1]
    # A longer period, so that midnight does not fall within the test.
    command = line.split(maxsplit=5)[5].replace("--once-per 1d", "--once-per 3650d")
    job = tmp_path / "nightly-report"
    job.write_text("#!/bin/sh\necho ran >> runs\nexit 75\n")
    job.chmod(0o755)
    (tmp_path / "leasehold").symlink_to(os.environ["LEASEHOLD_BIN"])
    env = {"PATH": f"{tmp_path}:{os.defpath}", "LEASEHOLD_URL": server.url}

    for statuses in ([0, 0, 75], [0]):  # Three on time, then one whose clock is late.
        jobs = [subprocess.Popen(command, shell=True, env=env, cwd=tmp_path) for _ in statuses]
        assert sorted(job.wait(PATIENCE) for job in jobs) == statuses
    assert (tmp_path / "runs").read_text() == "ran\n"
