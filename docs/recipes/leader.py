"""One of several candidates, of which one leads at a time.

python leader.py URL TTL ADDRESS
"""

import math
import sys

import leasehold


def stand(url: str, ttl: float, address: str) -> None:
    client = leasehold.Client.from_url(url)
    while True:
        try:
            with client.campaign("leader", ttl, wait=math.inf, value=address) as term:
                print("leading", term.token)
                while term.held:
                    term.wait_lost(timeout=1)  # One short step of the leader's work goes here.
        except leasehold.LeaseLost:
            print("stepped down")


if __name__ == "__main__":
    stand(sys.argv[1], float(sys.argv[2]), sys.argv[3])
