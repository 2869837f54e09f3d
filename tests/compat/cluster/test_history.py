"""The check of a load's history catches each kind of fault."""

from dataclasses import replace

import pytest

from .history import STOCK, History, Hold, Number

SOUND = History(
    counts=[Number(2, 0, 3), Number(1, 1, 2), Number(4, 4, 5)],
    counts_in_doubt=["INCR"],
    tokens=[Number(7, 0, 1), Number(8, 2, 3)],
    holds=[Hold("job", 1, 2, 7), Hold("job", 3, 4, 8), Hold("other", 0, 9, 1)],
    sales=[9],
)
FAULTS = {
    "counted twice": {"counts_in_doubt": []},
    "a lost count": {"counts": [*SOUND.counts, Number(5, 6, 7)]},
    "one count for two": {"counts": [*SOUND.counts, Number(4, 4, 5)]},
    "a count that fell": {"counts": [*SOUND.counts, Number(3, 6, 7)]},
    "a token that fell": {"tokens": [*SOUND.tokens, Number(6, 4, 5)]},
    "two holders": {"holds": [*SOUND.holds, Hold("job", 3.5, 5, 9)]},
    "a later holder with a lower token": {"holds": [*SOUND.holds, Hold("job", 5, 6, 6)]},
    "a double sale": {"sales": []},
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_caught(fault):
    SOUND.check(counter=4, stock=STOCK - 1)
    with pytest.raises(AssertionError):
        replace(SOUND, **FAULTS[fault]).check(counter=4, stock=STOCK - 1)
