"""Copies one database from a Redis that takes no more writes to a Leasehold with no clients yet."""

import argparse
import sys
from typing import Any

import redis

# By type: the command that reads all of a key, and the one that adds to it.
COMMANDS: dict[bytes, tuple[str, str]] = {
    b"string": ("GET", "SET"),
    b"hash": ("HGETALL", "HSET"),
    b"list": ("LRANGE 0 -1", "RPUSH"),
    b"set": ("SMEMBERS", "SADD"),
    b"zset": ("ZRANGE 0 -1 WITHSCORES", "ZADD"),
}
NO_TTL, GONE = -1, -2


def connect(url: str) -> Any:
    """A client whose replies are as the server sent them."""
    client = redis.Redis.from_url(url, protocol=2)
    client.response_callbacks.clear()
    return client


def copy(old: Any, new: Any, key: bytes) -> bool:
    """Returns whether the key still existed."""
    kind = old.type(key)
    if kind == b"none":
        return False
    if kind not in COMMANDS:
        sys.exit(f"{key!r} is a {kind.decode()}, which Leasehold lacks: give a pattern without it")
    (read, *options), write = COMMANDS[kind][0].split(), COMMANDS[kind][1]
    contents = old.execute_command(read, key, *options)
    # The TTL is read before it is set, so the copy can only end later than the original.
    ttl = old.pttl(key)
    if ttl == GONE:
        return False
    if kind == b"string":
        contents = [contents]
    elif kind == b"zset":
        contents.reverse()  # ZADD takes each score before its member.
    transaction = new.pipeline().unlink(key).execute_command(write, key, *contents)
    if ttl != NO_TTL:
        transaction.pexpire(key, ttl + 1)
    transaction.execute()
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old", help="the URL of Redis, such as redis://:PASSWORD@HOST:6379/0")
    parser.add_argument("new", help="the URL of Leasehold")
    parser.add_argument("pattern", nargs="?", default="*", help="copy only the keys that match")
    args = parser.parse_args()
    try:
        old, new = connect(args.old), connect(args.new)
        # Swapped URLs would overwrite the only copy of the counters.
        if b"leasehold_version:" not in new.info("server"):
            sys.exit("the second URL is not a Leasehold server")
        copied = sum(copy(old, new, key) for key in scan(old, args.pattern))
    except (redis.RedisError, ValueError) as error:
        sys.exit(f"the copy is not complete: {error}")
    print(f"copied {copied} keys")


def scan(client: Any, pattern: str) -> set[bytes]:
    cursor, keys = b"0", set()
    while True:
        cursor, found = client.scan(cursor, match=pattern, count=1000)
        keys.update(found)
        if cursor == b"0":
            return keys


if __name__ == "__main__":
    main()
