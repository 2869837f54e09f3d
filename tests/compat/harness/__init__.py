"""What the tests share: servers, client programs, a raw connection and waiting."""

from pathlib import Path

from .programs import command_for, run, run_program
from .servers import Server, Servers
from .waiting import PATIENCE, wait_until
from .wire import Connection, Error, Push

REPOSITORY = Path(__file__).parents[3]

__all__ = [
    "PATIENCE",
    "REPOSITORY",
    "Connection",
    "Error",
    "Push",
    "Server",
    "Servers",
    "command_for",
    "run",
    "run_program",
    "wait_until",
]
