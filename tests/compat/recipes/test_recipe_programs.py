"""Each program of docs/recipes does what the page says."""

import os
import signal
import sqlite3
import subprocess
import time
from contextlib import closing

import pytest

from harness import PATIENCE, REPOSITORY, wait_until


def await_waiter(server, name):
    watcher = server.connect(3)
    wait_until(lambda: watcher("LOCK.INFO", name)[b"waiters"], f"a waiter for {name}")


@pytest.mark.parametrize("program", ["batch.py", "batch.ts"])
def test_one_worker_does_the_batch_at_a_time(recipe, server, program):
    first = recipe(program, 60, 600)
    token = first.read_token("granted")
    second = recipe(program, 60, 600)
    await_waiter(server, "batch")
    assert first.ask("invoice 1") == "did invoice 1"
    assert first.finish() == 0
    assert second.read_token("granted") > token


@pytest.mark.parametrize("program", ["batch.py", "batch.ts"])
@pytest.mark.parametrize("ending", ["break", "cap"])
def test_a_batch_stops_when_its_lease_is_lost(recipe, call, program, ending):
    worker = recipe(program, *((600, 600) if ending == "break" else (3, 3)))
    token = worker.read_token("granted")
    if ending == "break":
        assert call("LOCK.BREAK", "batch", token) == 1
    assert worker.read() == "lost"
    if program == "batch.py":  # Nothing interrupts its read.
        worker.type("invoice 1")
    assert worker.read().startswith("stopped")
    assert worker.finish() == 1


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


def test_a_buyer_is_asked_when_others_want_the_seats(cart, recipe, call):
    buyer = cart(4)
    wait_until(lambda: call("PUBSUB", "CHANNELS"), "the cart's subscription")
    rival = recipe("seat_shop.py", "concert", 2, 600)
    assert buyer.read().endswith("still there?")
    buyer.type("yes")
    buyer.type("3")
    assert rival.read() == "reserved"
    assert buyer.finish() == 0
    assert list(iter(buyer.read, None)).count("kept") == 2


def test_an_abandoned_cart_lapses(cart, call):
    absent = cart(5, seconds=1)
    assert cart(5).ask("buy").startswith("bought")
    absent.type("buy")
    assert list(iter(absent.read, None))[-1] == "the cart has lapsed"
    assert call("LOCK.STOCK", "concert") == [0, 0]


def test_a_repeated_commit_sells_the_seats_once(cart, call, server):
    buyer = cart(2)
    server.pause()  # The first commit waits in the socket, and takes effect unanswered.
    buyer.type("buy")
    time.sleep(2.5)  # The package has timed it out by now.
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
    for worker in workers:
        assert [worker.read_token("call") for _ in range(4)] == [0, 1, 2, 3]
    assert [worker.finish() for worker in workers] == [0, 0, 0]


def test_leadership_passes_on_and_the_old_leader_stands_again(recipe, server):
    follower = recipe("follower.ts")
    assert follower.read() == "no leader"
    first = recipe("leader.py", 3, "web-1:80")
    terms = [first.read_token("leading")]
    assert follower.read() == f"web-1:80 leads in term {terms[0]}"
    second = recipe("leader.py", 3, "web-2:80")
    await_waiter(server, "leader")
    assert second.lines.empty()

    first.signal(signal.SIGSTOP)
    terms.append(second.read_token("leading"))
    assert follower.read() == f"web-2:80 leads in term {terms[1]}"
    first.signal(signal.SIGCONT)
    assert first.read() == "stepped down"
    second.signal(signal.SIGKILL)
    terms.append(first.read_token("leading"))
    assert terms[0] < terms[1] < terms[2]


def test_a_paused_workers_shards_pass_to_another(recipe):
    def shards_of(worker, count):
        return {worker.read().split()[1] for _ in range(count)}

    first = recipe("shards.py", 3, "a", "b")
    assert shards_of(first, 2) == {"a", "b"}
    second = recipe("shards.py", 60, "a", "b", "c")
    assert shards_of(second, 1) == {"c"}
    first.signal(signal.SIGSTOP)
    assert shards_of(second, 2) == {"a", "b"}
    first.signal(signal.SIGCONT)
    assert first.read().startswith("stopped")
    assert first.finish() == 1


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
