"""Holds a portalocker lock until its input ends. Usage: portalocker_holder.py URL"""

import sys

import portalocker
import redis

with portalocker.RedisLock("job", redis.Redis.from_url(sys.argv[1], decode_responses=True)):
    print("held", flush=True)
    sys.stdin.read()
