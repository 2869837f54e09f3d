"""Things that happen to a Redis around a move."""

import select
import socket
import threading
from contextlib import contextmanager, suppress

from harness import PATIENCE, Error, wait_until

HOUR = 3_600_000


def is_frozen(call):
    reply = call("SET", "straggler", "me", "XX")
    return isinstance(reply, Error) and reply.text.startswith("NOREPLICAS")


def freeze(call, replicas=99):
    assert call("CONFIG", "SET", "min-replicas-to-write", replicas) == "OK"


def start_replica(start, primary):
    assert primary.connect()("CONFIG", "SET", "repl-diskless-sync-delay", 0) == "OK"
    replica = start("--replicaof", primary.host, primary.port)
    call = replica.connect()
    wait_until(lambda: b"master_link_status:up" in call("INFO", "replication"), "the replica")
    return replica


def start_from_file(servers, path, text, *flags, **options):
    """A Redis or a Sentinel with a configuration file, which must be its first argument."""
    path.write_text(text)
    program = path.with_suffix(".sh")
    program.write_text(f'#!/bin/sh\nexec redis-server {path} "$@"\n')
    program.chmod(0o700)
    return servers.redis(*flags, program=program, **options)


@contextmanager
def interrupted(server, word, action):
    """The URL of a relay for one connection. It calls `action` before it first passes `word` on."""

    def relay(listener):
        pending = True
        near, _ = listener.accept()
        far = socket.create_connection((server.host, server.port))
        with near, far, suppress(ConnectionError):
            while ready := select.select([near, far], [], [], PATIENCE)[0]:
                if not (data := ready[0].recv(1 << 16)):
                    return
                if pending and ready[0] is near and word in data:
                    pending = False
                    action()
                (far if ready[0] is near else near).sendall(data)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(PATIENCE)
        thread = threading.Thread(target=relay, args=[listener])
        thread.start()
        yield f"redis://127.0.0.1:{listener.getsockname()[1]}"
        thread.join()
