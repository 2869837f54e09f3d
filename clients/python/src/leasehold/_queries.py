"""The calls that take no lease: reports, stocks, breaks and following a leader."""

import asyncio
import dataclasses
import re
from contextlib import suppress
from typing import Any, Literal, TypeVar

from . import _arguments
from ._engine import Engine
from ._link import Command
from ._transport import POLL
from .errors import Unavailable
from .reports import (
    BlockedName,
    Cycle,
    Holder,
    Info,
    Leader,
    PastLease,
    Stock,
    Summary,
    Wait,
    Waiter,
)

T = TypeVar("T")
Past = Literal["expiries", "breaks"]

_NESTED = {"holders": Holder, "waiters": Waiter, "waits": Wait}
_CANDIDATE = re.compile(r"\S*:\d+:[0-9a-f]{32} (.*)", re.DOTALL)


async def info(engine: Engine, name: str) -> Info:
    return _parse(Info, await _call(engine, "LOCK.INFO", _arguments.name(name)))


async def summaries(
    engine: Engine, match: str | None, owner: str | None, address: str | None
) -> list[Summary]:
    options = _options(match=match, owner=owner, address=address)
    found: dict[str, Summary] = {}
    cursor = "0"
    while True:
        cursor, page = await _call(engine, "LOCK.LIST", cursor, "COUNT", 1000, *options)
        # A scan may give a name twice.
        found |= {it.name: it for it in (_parse(Summary, fields) for fields in page)}
        if int(cursor) == 0:
            return [found[name] for name in sorted(found)]


async def blocked(engine: Engine, match: str | None, count: int) -> list[BlockedName]:
    reply = await _call(engine, "LOCK.BLOCKED", *_options(match=match), *_count(count))
    return [_parse(BlockedName, fields) for fields in reply]


async def deadlocks(engine: Engine, count: int) -> list[Cycle]:
    reply = await _call(engine, "LOCK.DEADLOCKS", *_count(count))
    return [_parse(Cycle, fields) for fields in reply]


async def history(
    engine: Engine, match: str | None, count: int, only: Past | None
) -> list[PastLease]:
    if only not in (None, "expiries", "breaks"):
        raise ValueError(f'only must be "expiries" or "breaks", not {only!r}')
    options = [*([only] if only else []), *_options(match=match), *_count(count)]
    return [_parse(PastLease, fields) for fields in await _call(engine, "LOCK.HISTORY", *options)]


async def break_lease(engine: Engine, name: str, token: int, reason: str | None) -> bool:
    lease = _arguments.name(name), _arguments.integer("token", token, 0)
    return bool(await _call(engine, "LOCK.BREAK", *lease, *_options(reason=reason)))


async def stock(engine: Engine, name: str) -> Stock | None:
    reply = await _call(engine, "LOCK.STOCK", _arguments.name(name))
    return Stock(*reply) if reply else None


async def set_stock(engine: Engine, name: str, units: int) -> Stock:
    command = ("LOCK.STOCK", _arguments.name(name), "SET", _arguments.integer("units", units, 0))
    # A repeat would undo the sales that came in between.
    return Stock(*await engine.transport.call_once(command))


async def add_stock(engine: Engine, name: str, units: int) -> Stock:
    command = ("LOCK.STOCK", _arguments.name(name), "ADD", _arguments.integer("units", units))
    return Stock(*await engine.transport.call_once(command))


async def leader(engine: Engine, name: str) -> Leader | None:
    return _leader(*await _call(engine, "LOCK.OBSERVE", _arguments.name(name), 0))


async def next_leader(engine: Engine, name: str, last: Leader | None) -> Leader | None:
    """Waits for a change, through any outage."""
    known = last.token if last else 0
    command = ("LOCK.OBSERVE", _arguments.name(name), known)
    while True:
        reply = None
        with suppress(Unavailable), engine.transport.room_to_wait() as has_room:
            if has_room:
                reply = await engine.transport.wait_for_change(command)
        if not reply:
            await asyncio.sleep(POLL)
            with suppress(Unavailable):
                reply = await _call(engine, *command)  # This finds a server that answers.
        if reply and reply[0] != known:
            return _leader(*reply)


def _leader(token: int, owner: str | None) -> Leader | None:
    candidate = _CANDIDATE.fullmatch(owner or "")
    return Leader(token, owner, candidate[1] if candidate else None) if token else None


async def _call(engine: Engine, *command: str | int) -> Any:
    return (await engine.transport.call(command)).value


def _options(**options: str | None) -> Command:
    given = {key: _arguments.text(key, text) for key, text in options.items() if text is not None}
    return [word for key, text in given.items() for word in (key.upper(), text)]


def _count(count: int) -> Command:
    return "COUNT", _arguments.integer("count", count, 1)


def _parse(report: type[T], reply: list[Any]) -> T:
    """Ignores fields that a later server may add."""
    values = {}
    for key, value in zip(reply[::2], reply[1::2], strict=True):
        if key.endswith("_ms"):
            value = None if value in (None, -1) else value / 1000
        elif key in _NESTED:
            value = [_parse(_NESTED[key], fields) for fields in value]
        values[key.removesuffix("_ms")] = tuple(value) if isinstance(value, list) else value
    fields = dataclasses.fields(report)  # type: ignore[arg-type]
    return report(**{field.name: values.get(field.name) for field in fields})
