"""Checks of what the application passes in, so that a mistake shows where it was made."""

import math
from datetime import timedelta

Duration = float | timedelta
"""Seconds, or a timedelta."""

TEXT_BYTES = 4096
LONGEST = 100 * 365 * 86400


def encode(value: str | int) -> bytes:
    # Any name that a report gives can be passed back, also one that is not UTF-8.
    return str(value).encode(errors="surrogateescape")


def text(what: str, value: str, most: int = TEXT_BYTES) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a str, not {type(value).__name__}")
    if len(encode(value)) > most:
        raise ValueError(f"{what} may have at most {most} bytes")
    return str.__str__(value)  # The value of an enum's member, and not its label.


def name(value: str) -> str:
    if not (checked := text("a name", value)):
        raise ValueError("a name must not be empty")
    return checked


def integer(what: str, value: int, least: int = -(2**63)) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{what} must be an int, not {type(value).__name__}")
    if not least <= value < 2**63:
        raise ValueError(f"{what} must be from {least} to 2**63 - 1, not {value}")
    return int(value)


def period(what: str, value: Duration) -> float:
    """In seconds, rounded to the server's milliseconds."""
    seconds = _seconds(what, value)
    if not 0.001 <= seconds <= LONGEST:
        raise ValueError(f"{what} must be from a millisecond to 100 years, not {value}")
    return round(seconds, 3)


def wait(value: Duration) -> float:
    seconds = _seconds("wait", value)
    if math.isnan(seconds) or seconds < 0:
        raise ValueError(f"wait must be 0 or more, not {value}")
    return seconds


def millis(seconds: float) -> int:
    return round(seconds * 1000)


def _seconds(what: str, value: Duration) -> float:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{what} must be seconds or a timedelta, not {type(value).__name__}")
    return value
