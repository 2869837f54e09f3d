"""The server or the group that a client is tested on, as the test itself sees it."""

from cluster.group import Group, start_members
from harness import Connection, Error, wait_until

from .driver import LONG

RIVAL = "rival"


class Deployment:
    def __init__(self, servers, home, kind):
        if kind == "group":
            # With the default, four groups' heartbeats would keep a core busy.
            self.members = start_members(servers, home, "--election-timeout=2s")
            self.group = Group(servers, home, self.members)
        else:
            self.members = [servers.leasehold()]

    def connect(self, member=None):
        return Inspector((member or self.members[-1]).port, protocol=3)


class Inspector(Connection):
    """A connection past the proxy, to look at the server and to play a rival."""

    def info(self, name):
        info = self("LOCK.INFO", name)
        assert not isinstance(info, Error), info
        return info

    def holders(self, name):
        return [holder[b"owner"].decode() for holder in self.info(name)[b"holders"]]

    def waiters(self, name):
        return [waiter[b"owner"].decode() for waiter in self.info(name)[b"waiters"]]

    def await_waiters(self, name, count=1):
        def queue():
            return len(owners := self.waiters(name)) == count and owners

        return wait_until(queue, f"{count} waiting for {name}", interval=0.05)

    def await_age(self, name, ms):
        """Waits until the present lease is that old."""

        def is_old():
            age = self.info(name)[b"age_ms"]
            assert age is not None, f"the lease on {name} has ended"
            return age > ms

        wait_until(is_old, f"a lease of {ms} ms", interval=0.25)

    def occupy(self, name):
        token = self("LOCK.ACQUIRE", name, RIVAL, LONG)
        assert isinstance(token, int), token
        return token

    def vacate(self, name):
        assert self("LOCK.RELEASE", name, RIVAL) == 1

    def queue_for(self, name, owner=RIVAL):
        """`read` gives the token."""
        self.send("LOCK.ACQUIRE", name, owner, LONG, "WAIT", LONG)
