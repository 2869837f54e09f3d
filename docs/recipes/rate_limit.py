"""One of many workers that, between them, start at most LIMIT calls in any SECONDS.

python rate_limit.py URL LIMIT SECONDS CALLS
"""

import sys
import uuid

import redis

from lease import call_waiting, connect


def take_turn(client: redis.Redis, name: str, limit: int, seconds: float) -> int:
    """Each call has a fresh owner and is never released, so its place frees up by expiry."""
    command = ("LOCK.ACQUIRE", name, uuid.uuid4().hex, round(seconds * 1000), "LIMIT", limit)
    if (token := call_waiting(client, *command, wait=600)) is None:
        raise TimeoutError(f"no turn at {name} in ten minutes")
    return int(token)


def main(url: str, limit: str, seconds: str, calls: str) -> None:
    client = connect(url)
    for _ in range(int(calls)):
        print("call", take_turn(client, "rate:partner-api", int(limit), float(seconds)))


if __name__ == "__main__":
    main(*sys.argv[1:])
