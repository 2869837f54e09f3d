"""The same fence, for code that keeps redis-py's own Lock.

python fencing_with_lock.py URL DATABASE AMOUNT
"""

import sys
import uuid
from contextlib import suppress

import redis
from redis.exceptions import LockNotOwnedError

from fencing import TTL, deposit


def main(url: str, path: str, amount: str) -> None:
    client = redis.Redis.from_url(url)
    lock = client.lock("account:1", timeout=TTL)
    owner = uuid.uuid4().hex
    lock.acquire(token=owner)  # What redis-py calls a token is the owner.
    try:
        held = client.execute_command("LOCK.CHECK", "account:1", owner)  # type: ignore[no-untyped-call]
        if held is None:
            sys.exit("the lock has lapsed already")
        token, _ms_left = held
        deposit(path, token, int(amount))
    finally:
        with suppress(LockNotOwnedError):
            lock.release()


if __name__ == "__main__":
    main(*sys.argv[1:])
