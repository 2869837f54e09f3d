"""Removes from a reply only what two Redis servers would not agree on either."""

from dataclasses import dataclass

from harness import PATIENCE
from harness.wire import Frame

UNORDERED = {"KEYS", "SMEMBERS", "HKEYS", "HVALS"}
TIME_UNITS = {"TTL": 1, "EXPIRETIME": 1, "PTTL": 1000, "PEXPIRETIME": 1000}


@dataclass
class About:
    """A time that two servers read at slightly different moments."""

    number: int
    slack: int

    def __eq__(self, other):
        return isinstance(other, About) and abs(self.number - other.number) <= self.slack

    def __repr__(self):
        return f"~{self.number}"


def settle(name, frame):
    """The comparable form of the reply to the command `name`."""
    if name in TIME_UNITS and frame.kind == ":" and int(frame.body) > 0:
        return Frame(":", About(int(frame.body), PATIENCE * TIME_UNITS[name]))
    if not isinstance(frame.body, tuple):
        return frame
    if name.startswith("H") and name[1:] in TIME_UNITS:
        return Frame(frame.kind, tuple(settle(name[1:], item) for item in frame.body))
    if name in UNORDERED:
        return Frame(frame.kind, tuple(sorted(frame.body)))
    if name == "HGETALL":
        pairs = sorted(zip(frame.body[::2], frame.body[1::2], strict=True))
        return Frame(frame.kind, sum(pairs, ()))
    if name in ("SCAN", "SSCAN", "HSCAN"):
        whole = "HGETALL" if name == "HSCAN" else "KEYS"
        return Frame(frame.kind, (frame.body[0], settle(whole, frame.body[1])))
    return frame


def show(frame):
    if isinstance(frame.body, tuple):
        return f"{frame.kind}[{', '.join(map(show, frame.body))}]"
    if isinstance(frame.body, bytes):
        return frame.kind + repr(frame.body)[2:-1]
    return f"{frame.kind}{frame.body or '(nil)'}"
