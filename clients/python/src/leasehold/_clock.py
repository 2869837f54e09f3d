"""The clock that leases are counted on, in seconds."""

import sys
import time

if sys.platform == "linux":

    def now() -> float:
        # The server's time goes on while this machine is suspended, and time.monotonic() does not.
        return time.clock_gettime(time.CLOCK_BOOTTIME)

else:
    now = time.monotonic
