"""Locks with fencing tokens, on a Leasehold server.

with leasehold.Client.from_url(url).lock("report", ttl=30, wait=60) as lease:
    write(fence=lease.token)
"""

from . import asyncio as asyncio
from . import reports
from ._sync import Client, Lease, Lock, Reservation, Session, current_lease
from .errors import (
    AuthenticationFailed,
    Cancelled,
    Deadlock,
    LeaseholdError,
    LeaseLost,
    MaxHoldExceeded,
    NoRoom,
    NotAcquired,
    NotLeasehold,
    PermissionDenied,
    ServerError,
    SessionEnded,
    Unavailable,
)

__all__ = [
    "AuthenticationFailed",
    "Cancelled",
    "Client",
    "Deadlock",
    "Lease",
    "LeaseLost",
    "LeaseholdError",
    "Lock",
    "MaxHoldExceeded",
    "NoRoom",
    "NotAcquired",
    "NotLeasehold",
    "PermissionDenied",
    "Reservation",
    "ServerError",
    "Session",
    "SessionEnded",
    "Unavailable",
    "current_lease",
    "reports",
]
