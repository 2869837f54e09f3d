"""Tests wait for conditions, with a bound that a busy machine still meets."""

import time

PATIENCE = 30  # seconds


def wait_until(condition, what, timeout=PATIENCE, interval=0.01):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout}s for {what}"
        time.sleep(interval)
    return value
