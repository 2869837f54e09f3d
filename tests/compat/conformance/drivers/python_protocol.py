"""What the two Python drivers share: turning requests into calls, and results into lines."""

import json
import sys
import threading

import leasehold

ERRORS = {
    leasehold.NotAcquired: "not_acquired",
    leasehold.LeaseLost: "lost",
    leasehold.Unavailable: "unavailable",
    leasehold.AuthenticationFailed: "authentication",
    leasehold.PermissionDenied: "permission",
    leasehold.NotLeasehold: "not_leasehold",
    leasehold.Deadlock: "deadlock",
    leasehold.SessionEnded: "session_ended",
    leasehold.MaxHoldExceeded: "max_hold",
    leasehold.NoRoom: "no_room",
    leasehold.Cancelled: "cancelled",
    leasehold.ServerError: "server",
    ValueError: "invalid",
    TypeError: "invalid",
}
TIMES = {"ttl", "wait", "max_hold", "per"}
GRANTS = {"lock", "semaphore", "session", "campaign", "reserve"}

writing = threading.Lock()


def write(**message):
    with writing:
        sys.stdout.write(json.dumps(message) + "\n")
        sys.stdout.flush()


def parse(line):
    """The request's id, its op, and its other fields with times in seconds."""
    fields = {key: it / 1000 if key in TIMES else it for key, it in json.loads(line).items()}
    return fields.pop("id"), fields.pop("op"), fields


def write_error(number, error):
    kind = next((kind for cls, kind in ERRORS.items() if isinstance(error, cls)), "driver_bug")
    write(id=number, error=kind, message=str(error))


def write_leader(number, leader):
    token, value = (str(leader.token), leader.value) if leader else (None, None)
    write(event="leader", id=number, token=token, value=value)


def lock_for(client, op, fields, leases):
    if "names" in fields:
        fields["name"] = fields.pop("names")
    if "session" in fields:
        fields["session"] = leases[fields["session"]]
        fields.pop("ttl", None)
    return getattr(client, op)(**fields)


def announce(number, op, lease):
    if op != "reserve":
        lease.on_lost(lambda: write(event="lost", id=number))
    grant = {"token": str(lease.token), "owner": lease.owner}
    return grant | {"name": lease.name} if op == "session" else grant


def start_query(client, op, fields):
    """Returns the result, or on asyncio an awaitable for it."""
    match op, fields:
        case "stock", {"name": name, "set": units}:
            return client.set_stock(name, units)
        case "stock", {"name": name, "add": units}:
            return client.add_stock(name, units)
        case "break", {"name": name, "token": token}:
            return client.break_lease(name, int(token))
        case _:
            return getattr(client, op)(**fields)


def describe(op, result):
    match op:
        case "stock":
            return result and {"stock": result.stock, "available": result.available}
        case "info":
            holders, waiters = result.holders, result.waiters
            return {"holders": owners(holders), "waiters": owners(waiters)}
        case "list" | "blocked" | "history":
            return [it.name for it in result]
        case "deadlocks":
            return [owners(cycle.waits) for cycle in result]
        case _:
            return result


def owners(reports):
    return [it.owner for it in reports]
