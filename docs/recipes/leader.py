"""One of several candidates, of which one leads at a time.

python leader.py URL TTL
"""

import sys
import threading
import time

from lease import Lease, NotAcquired, connect


def campaign(url: str, ttl: float) -> None:
    client = connect(url)
    while True:
        deposed = threading.Event()
        try:
            with Lease(client, "leader", ttl, wait=3600, on_lost=deposed.set) as lease:
                print("leading", lease.token)  # The token serves as the term's number.
                while lease.held:
                    deposed.wait(1)  # One short step of the leader's work goes here.
                print("stepped down")
        except NotAcquired:
            time.sleep(0.2)


if __name__ == "__main__":
    campaign(sys.argv[1], float(sys.argv[2]))
