import hashlib

import pytest

from harness import Error


@pytest.fixture
def script(call):
    """Runs Lua as most libraries do: by a digest of their own making, loading it on NOSCRIPT."""

    def run(source, keys=(), args=()):
        command = ["EVALSHA", hashlib.sha1(source.encode()).hexdigest(), len(keys), *keys, *args]
        reply = call(*command)
        if isinstance(reply, Error) and reply.text.startswith("NOSCRIPT "):
            assert call("SCRIPT", "LOAD", source) == command[1].encode()
            reply = call(*command)
        return reply

    return run


@pytest.fixture
def subscribe(server):
    """Opens a connection that listens to one channel."""

    def listen(channel, command="SUBSCRIBE"):
        listener = server.connect()
        assert listener(command, channel) == [command.lower().encode(), channel.encode(), 1]
        return listener

    return listen
