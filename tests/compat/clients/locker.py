"""Python's clients, behind the steps that remote.py describes."""

import os
import sys

LIBRARY, MODE, *PORTS = sys.argv[1:]
ADDRESSES = [("127.0.0.1", int(port)) for port in PORTS]
PASSWORD = os.environ["LOCK_PASSWORD"] or None
TTL = 600


def redis_py():
    import redis

    options = {"password": PASSWORD, "socket_timeout": 2}
    if MODE == "sentinel":
        sentinel = redis.Sentinel(ADDRESSES, sentinel_kwargs=options)
        client = sentinel.master_for("leasehold", **options)
    elif MODE == "cluster":
        nodes = [redis.cluster.ClusterNode(*address) for address in ADDRESSES]
        client = redis.RedisCluster(startup_nodes=nodes, **options)
    else:
        client = redis.Redis(*ADDRESSES[0], **options)
    release = client.register_script(os.environ["RELEASE_SCRIPT"])
    return {
        "take": lambda name: client.set(name, "me", nx=True, ex=TTL),
        "release": lambda name: release([name], ["me"]),
    }


def valkey_glide():
    import glide_sync as glide

    glide.Logger.set_logger_config(glide.LogLevel.OFF)
    kind = {"plain": "GlideClient", "cluster": "GlideClusterClient"}[MODE]
    advanced = getattr(glide, f"Advanced{kind}Configuration")(connection_timeout=10_000)
    nodes = [glide.NodeAddress(*address) for address in ADDRESSES]
    login = PASSWORD and glide.ServerCredentials(PASSWORD)
    settings = {"credentials": login, "request_timeout": 2000, "advanced_config": advanced}
    client = getattr(glide, kind).create(getattr(glide, f"{kind}Configuration")(nodes, **settings))
    release = glide.Script(os.environ["RELEASE_SCRIPT"])
    options = {
        "conditional_set": glide.ConditionalChange.ONLY_IF_DOES_NOT_EXIST,
        "expiry": glide.ExpirySet(glide.ExpiryType.SEC, TTL),
    }
    return {
        "take": lambda name: client.set(name, "me", **options),
        "release": lambda name: client.invoke_script(release, [name], ["me"]),
    }


steps = {"redis-py": redis_py, "valkey-glide": valkey_glide}[LIBRARY]()
for line in sys.stdin:
    step, name = line.split()
    try:
        print("true" if steps[step](name) else "false", flush=True)
    except Exception as error:
        print(repr(error), flush=True)
