"""What the server tells of its names. The fields are those of its replies, with times in seconds.

A field that does not apply is None.
"""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["exclusive", "shared", "limit", "stock"]


@dataclass(frozen=True)
class Leader:
    """The exclusive holder of a name. Only a candidate has a value."""

    token: int
    owner: str | None
    value: str | None


@dataclass(frozen=True)
class Stock:
    stock: int
    available: int


@dataclass(frozen=True)
class _Claim:
    kind: Kind
    units: int | None
    range: tuple[int, int] | None


@dataclass(frozen=True)
class _Origin:
    address: str | None
    client_name: str | None
    user: str | None


@dataclass(frozen=True)
class Holder(_Origin, _Claim):
    """`left` is None if it has no TTL."""

    owner: str | None
    token: int
    age: float
    since_renewal: float
    left: float | None
    max_hold: float | None
    session: str | None
    session_token: int | None


@dataclass(frozen=True)
class Waiter(_Origin, _Claim):
    owner: str
    ttl: float
    waited: float
    session: str | None
    session_token: int | None


@dataclass(frozen=True)
class Summary:
    """`token` and `age` are those of the oldest lease. The `type` of a free name is "none"."""

    name: str
    type: str
    token: int | None
    age: float | None
    holder_count: int
    waiter_count: int
    stock: int | None
    available: int | None
    next_end: float | None
    tied_count: int | None


@dataclass(frozen=True)
class Info(Summary):
    """The oldest holders and the first waiters, 1,000 of each at most."""

    holders: tuple[Holder, ...]
    waiters: tuple[Waiter, ...]
    blocked: float | None
    since_try: float | None


@dataclass(frozen=True)
class BlockedName(_Origin, Summary):
    """A name that keeps somebody out, and its oldest holder."""

    db: int
    blocked: float | None
    since_try: float | None
    owner: str | None
    since_renewal: float | None


@dataclass(frozen=True)
class Wait(_Claim):
    """`token` is that of the lease in the way, or None if `waits_for` is ahead in the queue."""

    owner: str
    name: str
    waits_for: str
    token: int | None
    waited: float


@dataclass(frozen=True)
class Cycle:
    db: int
    length: int
    waits: tuple[Wait, ...]


@dataclass(frozen=True)
class PastLease(_Origin):
    """A lease that expired or was broken, or a flush that ended `leases` of them."""

    name: str | None
    owner: str | None
    token: int | None
    event: Literal["expired", "broken", "flushed"]
    held: float | None
    ago: float
    broken_by: str | None
    broken_by_user: str | None
    reason: str | None
    leases: int | None
