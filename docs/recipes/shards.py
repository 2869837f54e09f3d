"""A worker that serves every shard that it can get, on one renewal.

python shards.py URL TTL SHARD...
"""

import asyncio
import math
import sys

import leasehold
from leasehold.asyncio import Client, Session


async def serve(client: Client, session: Session, shard: str) -> None:
    async with client.lock(f"shard:{shard}", wait=math.inf, session=session) as lease:
        print("serving", shard, lease.token)
        await asyncio.Event().wait()  # The shard's work goes here. A loss cancels it.


async def main(url: str, ttl: str, *shards: str) -> None:
    try:
        async with Client.from_url(url) as client, client.session(float(ttl)) as session:
            await asyncio.gather(*(serve(client, session, shard) for shard in shards))
    except (leasehold.LeaseLost, leasehold.SessionEnded):
        sys.exit("stopped: other workers may have the shards")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
