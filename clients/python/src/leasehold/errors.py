"""What can go wrong. A bad argument raises ValueError or TypeError instead."""


class LeaseholdError(Exception):
    """The base of all the errors here."""


class NotAcquired(LeaseholdError):
    """The wait ended with no grant."""


class LeaseLost(LeaseholdError):
    """The lease ended before its holder released it."""


class Cancelled(LeaseholdError):
    """The call was cancelled, or its client was closed."""


class Unavailable(LeaseholdError):
    """No server gave an answer in time. The request may or may not have run."""


class ServerError(LeaseholdError):
    """The server refused the request."""


class AuthenticationFailed(ServerError):
    """The user or the password is wrong or missing."""


class PermissionDenied(ServerError):
    """The user has no right to this command or name."""


class NotLeasehold(ServerError):
    """Something else answers at this address, such as a real Redis."""


class Deadlock(ServerError):
    """The wait would close a cycle of owners that wait for one another."""


class SessionEnded(ServerError):
    """The session was released or lost."""


class MaxHoldExceeded(ServerError):
    """The TTL would pass a cap on hold time."""


class NoRoom(ServerError):
    """The reservation cannot grow: too few units are left, or others wait for them."""
