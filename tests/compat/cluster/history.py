"""What the clients of a load were told, and whether one server could have told them so.

Times are on the test's monotonic clock.
"""

import itertools
from dataclasses import dataclass, field
from typing import NamedTuple

STOCK = 1_000_000


class Number(NamedTuple):
    """A count or a token, drawn at some time between `asked` and `told`."""

    value: int
    asked: float
    told: float


class Hold(NamedTuple):
    """A time in which a client had every right to think that it held the lock."""

    name: str
    began: float
    ended: float
    token: int


@dataclass
class History:
    counts: list = field(default_factory=list)
    # An entry for each INCR whose connection closed before its reply.
    counts_in_doubt: list = field(default_factory=list)
    tokens: list = field(default_factory=list)
    holds: list = field(default_factory=list)
    sales: list = field(default_factory=list)

    def check(self, counter, stock):
        assert_rising(self.counts)
        assert len(self.counts) <= counter <= len(self.counts) + len(self.counts_in_doubt)
        assert max(count.value for count in self.counts) <= counter

        assert_rising(self.tokens)
        for earlier, later in itertools.pairwise(sorted(self.holds)):
            if earlier.name == later.name:
                assert earlier.ended <= later.began, f"two holders: {earlier} and {later}"
                assert earlier.token < later.token, f"the token fell: {earlier} and {later}"

        assert stock == STOCK - len(self.sales)


def assert_rising(numbers):
    """None is given twice, and none is below one that was told before it was asked for."""
    latest_asked = 0
    for lower, higher in itertools.pairwise(sorted(numbers)):
        latest_asked = max(latest_asked, lower.asked)
        assert lower.value < higher.value, f"given twice: {lower} and {higher}"
        assert latest_asked <= higher.told, f"a lower number was given after {higher}"
