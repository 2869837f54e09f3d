"""What a caller asks for, and the commands that take, keep and end it."""

import os
import secrets
import socket
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ._arguments import millis
from ._link import Command

if TYPE_CHECKING:
    from ._holding import Holding


@dataclass(frozen=True)
class Request:
    names: tuple[str, ...]
    ttl: float
    wait: float = 0
    claim: tuple[str | int, ...] = ()  # The options that give its kind, such as SHARED.
    max_hold: float | None = None
    session: "Holding | None" = None
    alongside: "Holding | None" = None
    no_deadlock: bool = False
    reentrant: bool = False
    renews: bool = True
    units: int = 1  # A reservation's.
    value: str | None = None  # A candidate's.

    def __str__(self) -> str:
        return ", ".join(map(repr, self.names))

    def new_owner(self) -> str:
        host = socket.gethostname().replace(" ", "-")  # A space would begin a candidate's value.
        owner = f"{host}:{os.getpid()}:{secrets.token_hex(16)}"
        return owner if self.value is None else f"{owner} {self.value}"

    def acquire(self, owner: str) -> Command:
        command = ["LOCK.ACQUIRE", self.names[0], owner, millis(self.ttl), *self.claim]
        if self.max_hold is not None:
            command += ["MAXHOLD", millis(self.max_hold)]
        if self.session:
            command += ["SESSION", self.session.request.names[0], self.session.token]
        if self.no_deadlock:
            command += ["NODEADLOCK"]
        return [*command, *self._also]

    def renew(self, owner: str, token: int) -> Command:
        return ["LOCK.RENEW", self.names[0], owner, millis(self.ttl), "TOKEN", token, *self._also]

    def release(self, owner: str, token: int | None) -> Command:
        grant: Command = [] if token is None else ["TOKEN", token]
        return ["LOCK.RELEASE", self.names[0], owner, *grant, *self._also]

    def commit(self, owner: str, token: int, units: int) -> Command:
        """It names the units, since a late copy of a resize may have changed those held."""
        return ["LOCK.COMMIT", self.names[0], owner, "TOKEN", token, "UNITS", units]

    @property
    def _also(self) -> Command:
        return [word for name in self.names[1:] for word in ("ALSO", name)]
