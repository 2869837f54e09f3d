"""Runs client programs. Node finds the pinned packages by NODE_PATH, so programs are CommonJS."""

import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from .waiting import PATIENCE

INTERPRETERS = {
    ".cjs": ["node"],
    ".ts": ["tsx"],
    ".php": ["php", "-d", "display_errors=stderr"],
    ".py": [sys.executable],
    ".rb": ["ruby"],
}
# Debian installs Go libraries as source, outside any module.
GO_ENVIRONMENT = {"GO111MODULE": "off", "GOPATH": "/usr/share/gocode"}


@cache
def compiled(source):
    """The folder that holds a Go file's program. It lasts as long as this process."""
    folder = tempfile.TemporaryDirectory(prefix="leasehold-go-")
    run("go", "build", "-o", folder.name, source, env=os.environ | GO_ENVIRONMENT, timeout=150)
    return folder


def command_for(program, *args):
    """The command line that runs a Node, TypeScript, PHP, Python, Ruby or Go file."""
    if Path(program).suffix == ".go":
        return [str(Path(compiled(program).name, Path(program).stem)), *map(str, args)]
    return [*INTERPRETERS[Path(program).suffix], str(program), *map(str, args)]


def run(*command, timeout=2 * PATIENCE, **options):
    """Runs a command, which must succeed, and returns what it printed."""
    command = [str(part) for part in command]
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    assert done.returncode == 0, f"{command} exited {done.returncode}\n{done.stdout}{done.stderr}"
    return done.stdout


def run_program(program, *args, **options):
    return run(*command_for(program, *args), **options)
