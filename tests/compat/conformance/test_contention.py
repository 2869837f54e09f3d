"""All the clients compete for one name, while their connections are cut."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from .driver import LANGUAGES, LONG, Driver

ROUNDS = 12
# A request on a cut connection may be granted late, and then keeps the name for this long.
TTL = 15_000


@pytest.mark.parametrize("kind", ["server", "group"])
def test_three_languages_never_overlap(servers, own_proxy, name):
    drivers = [servers.enter_context(Driver(each, own_proxy.urls())) for each in LANGUAGES]
    for driver in drivers:
        driver.ask("info", name=name)
    inside, holdings = threading.Lock(), []

    def compete(driver):
        for _ in range(ROUNDS):
            lease = driver.lock(name, ttl=TTL, wait=LONG)
            assert inside.acquire(blocking=False), "two holders"
            holdings.append(lease)
            must_cut = len(holdings) % 11 == 0
            time.sleep(0.01)
            inside.release()
            release = lease.send("release")
            if must_cut:
                own_proxy.cut()
            release.ok()

    with ThreadPoolExecutor(2 * len(drivers)) as pool:
        workers = [pool.submit(compete, driver) for driver in drivers * 2]
    for worker in workers:
        worker.result()
    assert len({lease.owner for lease in holdings}) == len(workers) * ROUNDS
    assert all(earlier.token < later.token for earlier, later in itertools.pairwise(holdings))
    assert not any(lease.losses() for lease in holdings)
