"""Drives leasehold.Client, with a thread for each request."""

import sys
import threading

import leasehold
import python_protocol as protocol

leases, cancels = {}, {}


def perform(client, number, op, fields):
    if op in protocol.GRANTS:
        lock = protocol.lock_for(client, op, fields, leases)
        leases[number] = lock.acquire(cancel=cancels[number])
        return protocol.announce(number, op, leases[number])
    lease = leases.get(fields.get("lease"))
    match op:
        case "rate_limit":
            return client.rate_limit(**fields, cancel=cancels[number])
        case "cancel":
            return cancels[fields["request"]].set()
        case "held":
            return lease.held
        case "check":
            return lease.check()
        case "release":
            return lease.release()
        case "resize":
            return lease.resize(fields["units"])
        case "commit":
            return str(lease.commit())
        case "reenter":
            with client.lock(**fields, reentrant=True) as outer:
                with client.lock(**fields, reentrant=True) as inner:
                    tokens = {"outer": str(outer.token), "inner": str(inner.token)}
                return tokens | {"held_between": outer.check()}
        case "observe":
            return None
        case _:
            return protocol.describe(op, protocol.start_query(client, op, fields))


def serve(client, number, op, fields):
    try:
        protocol.write(id=number, ok=perform(client, number, op, fields))
    except Exception as error:
        protocol.write_error(number, error)
    if op == "observe":
        for leader in client.observe(fields["name"], cancel=cancels[number]):
            protocol.write_leader(number, leader)


def main(urls):
    with leasehold.Client.from_url(urls) as client:
        for line in sys.stdin:
            number, op, fields = protocol.parse(line)
            cancels[number] = threading.Event()
            threading.Thread(target=serve, args=(client, number, op, fields)).start()


if __name__ == "__main__":
    main(sys.argv[1])
