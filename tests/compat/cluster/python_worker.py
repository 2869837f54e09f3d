"""Takes one lock over and over with redis-py's Lock, and prints a line for each time it held it.

Arguments: `sentinel` or `direct`, then the HOST:PORT of every member.
"""

import itertools
import json
import sys
import time

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

TTL = 1
LIFETIME = 300
OPTIONS = {"socket_timeout": 1, "socket_connect_timeout": 1, "retry": Retry(NoBackoff(), 0)}


def clients(mode, addresses):
    if mode == "sentinel":
        sentinel = redis.Sentinel(addresses, sentinel_kwargs=OPTIONS, **OPTIONS)
        return itertools.repeat(sentinel.master_for("leasehold"))
    return itertools.cycle([redis.Redis(host, port, **OPTIONS) for host, port in addresses])


def hold(client):
    lock = client.lock("job", timeout=TTL)
    safe_until = time.monotonic() + TTL
    if not lock.acquire(blocking=False):
        return
    began, lost = time.monotonic(), False
    try:
        time.sleep(0.03)
        lost = not lock.owned() and time.monotonic() < safe_until
    finally:
        ended = min(time.monotonic(), safe_until)
        print(json.dumps({"began": began, "ended": ended, "lost": lost}), flush=True)
    lock.release()


def main(mode, *members):
    addresses = [(host, int(port)) for host, port in (member.split(":") for member in members)]
    stop = time.monotonic() + LIFETIME
    for client in itertools.takewhile(lambda _: time.monotonic() < stop, clients(mode, addresses)):
        try:
            hold(client)
        except redis.RedisError as error:
            print(repr(error), file=sys.stderr)
        time.sleep(0.02)


main(*sys.argv[1:])
