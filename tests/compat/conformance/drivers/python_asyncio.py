"""Drives leasehold.asyncio.Client, with a task for each request."""

import asyncio
import sys

import leasehold
import python_protocol as protocol

leases, tasks = {}, {}


async def perform(client, number, op, fields):
    if op in protocol.GRANTS:
        leases[number] = await protocol.lock_for(client, op, fields, leases).acquire()
        return protocol.announce(number, op, leases[number])
    lease = leases.get(fields.get("lease"))
    match op:
        case "cancel":
            tasks[fields["request"]].cancel()
        case "held":
            return lease.held
        case "check":
            return await lease.check()
        case "release":
            await lease.release()
        case "resize":
            await lease.resize(fields["units"])
        case "commit":
            return str(await lease.commit())
        case "reenter":
            async with client.lock(**fields, reentrant=True) as outer:
                async with client.lock(**fields, reentrant=True) as inner:
                    tokens = {"outer": str(outer.token), "inner": str(inner.token)}
                return tokens | {"held_between": await outer.check()}
        case "observe":
            return None
        case _:
            return protocol.describe(op, await protocol.start_query(client, op, fields))


async def serve(client, number, op, fields):
    try:
        protocol.write(id=number, ok=await perform(client, number, op, fields))
    except asyncio.CancelledError:
        protocol.write(id=number, error="cancelled", message="the task was cancelled")
    except Exception as error:
        protocol.write_error(number, error)
    if op == "observe":
        async for leader in client.observe(fields["name"]):
            protocol.write_leader(number, leader)


async def main(urls):
    async with leasehold.asyncio.Client.from_url(urls) as client:
        while line := await asyncio.to_thread(sys.stdin.readline):
            number, op, fields = protocol.parse(line)
            tasks[number] = asyncio.create_task(serve(client, number, op, fields))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
