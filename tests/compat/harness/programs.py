"""Runs client programs. Node finds the pinned packages by NODE_PATH, so programs are CommonJS."""

import subprocess
import sys
from pathlib import Path

from .waiting import PATIENCE

INTERPRETERS = {
    ".cjs": ["node"],
    ".ts": ["tsx"],
    ".php": ["php", "-d", "display_errors=stderr"],
    ".py": [sys.executable],
}


def command_for(program, *args):
    """The command line that runs a Node, TypeScript, PHP or Python file."""
    return [*INTERPRETERS[Path(program).suffix], str(program), *map(str, args)]


def run(*command, timeout=2 * PATIENCE, **options):
    """Runs a command, which must succeed, and returns what it printed."""
    command = [str(part) for part in command]
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    assert done.returncode == 0, f"{command} exited {done.returncode}\n{done.stdout}{done.stderr}"
    return done.stdout


def run_program(program, *args, **options):
    return run(*command_for(program, *args), **options)
