"""A long job that one worker does at a time, and that stops when its lease is lost.

python batch.py URL TTL MAX_HOLD

Each line of input is one item of work.
"""

import sys

import leasehold


def main(url: str, ttl: str, max_hold: str) -> None:
    client = leasehold.Client.from_url(url)
    try:
        with client.lock("batch", ttl=float(ttl), wait=60, max_hold=float(max_hold)) as lease:
            lease.on_lost(lambda: print("lost"))
            print("granted", lease.token)
            for item in sys.stdin:
                if not lease.held:
                    break
                print("did", item.strip())
    except leasehold.LeaseLost:
        sys.exit("stopped: another worker may have the lock")


if __name__ == "__main__":
    main(*sys.argv[1:])
