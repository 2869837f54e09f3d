"""Records what a lock library sends to take and release a lock, and what a real Redis answers.

As a program, it prints that as JSON for the libraries named, or for all. The benchmark replays it,
so no library's Lua is kept in this repository.
"""

import codecs
import json
import re
import sys
from contextlib import closing, redirect_stdout

from harness import Servers

from .python_locks import NAME
from .test_lock_libraries import LIBRARIES

# Some libraries send a deadline, which must not pass while the requests are replayed.
TTL = 3600
# These send the same requests as another.
REPEATS = {
    "redis-py/resp2",
    "redis-semaphore-redlock",
    "symfony-lock/predis",
    "laravel-lock/predis",
}
# These count holders or look for a free slot. The others' scripts compare one key and act on it.
COUNTING = {
    "redis-semaphore",
    "redis-semaphore-multi",
    "symfony-lock/phpredis",
    "symfony-semaphore/phpredis",
    "laravel-funnel/phpredis",
}
DISTINCT = {library.name: library for library in LIBRARIES if library.name not in REPEATS}


def requests_seen(monitor, call):
    """What clients have sent since the last look, without what their scripts did."""
    call("ECHO", "that is all")
    requests = []
    while not (line := monitor.read()).endswith('"that is all"'):
        sender, _, quoted = line.partition("] ")
        if not sender.endswith(" lua"):
            words = re.findall(r'"((?:[^"\\]|\\.)*)"', quoted)
            requests.append([codecs.escape_decode(word)[0].decode() for word in words])
    return requests


def script_in(request):
    if request[0].upper() == "EVAL":
        return request[1]
    return request[2] if " ".join(request[:2]).upper() == "SCRIPT LOAD" else None


def answer(call, request):
    """A reply that is no array, as RESP2 has it on the wire, without its last line end."""
    kind, body = call.ask(*request)
    assert kind in "+:$", f"{request} got {kind}{body}"
    if body is None:
        return "$-1"
    return f"${len(body)}\r\n{body.decode()}" if kind == "$" else kind + body.decode()


def capture(library):
    with Servers() as servers:
        redis = servers.redis()
        call, monitor = redis.connect(), redis.connect()
        monitor("MONITOR")
        # Only the first cycle has handshakes, probes and the loading of scripts.
        cycles = []
        with closing(library.holder([redis.port])) as holder:
            for _ in range(2):
                assert holder.take(TTL)
                assert holder.release()
                cycles.append(requests_seen(monitor, call))
        first, second = cycles
        return {
            "library": library.name,
            "compares_and_acts": library.name not in COUNTING,
            "lock_name": NAME,
            "scripts": sorted(set(filter(None, map(script_in, first)))),
            "steps": [{"request": request, "reply": answer(call, request)} for request in second],
        }


def main(names):
    if unknown := set(names) - set(DISTINCT):
        sys.exit(f"no library {', '.join(sorted(unknown))}: there are {', '.join(DISTINCT)}")
    # The harness prints each server's log.
    with redirect_stdout(None):
        captured = [capture(DISTINCT[name]) for name in names or DISTINCT]
    json.dump(captured, sys.stdout)


if __name__ == "__main__":
    main(sys.argv[1:])
