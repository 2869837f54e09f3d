"""Runs the README's examples, on the checkout or on $LEASEHOLD_INSTALLED_PYTHON's own copy."""

import os
import re
import sys
from pathlib import Path

import pytest

from harness import run

PACKAGE = Path(__file__).parents[1]
EXAMPLES = re.findall(r"^```python\n(.*?)^```", (PACKAGE / "README.md").read_text(), re.S | re.M)
# In development mode asyncio also logs slow callbacks, which tell only how busy the machine is.
PRELUDE = """import logging
logging.getLogger("asyncio").addFilter(lambda it: it.msg != "Executing %s took %.3f seconds")
"""


@pytest.fixture
def python(server, tmp_path):
    installed = os.environ.get("LEASEHOLD_INSTALLED_PYTHON")
    env = {"LEASEHOLD_URL": server.url, "PYTHONPATH": "" if installed else str(PACKAGE / "src")}
    command = [installed or sys.executable, "-X", "dev", "-c"]
    # Standard error is joined in, so that a warning of a leak fails the test.
    return lambda code: run(
        "/bin/sh", "-c", '"$@" 2>&1', "-", *command, PRELUDE + code, cwd=tmp_path, env=env
    )


@pytest.mark.parametrize("number", [0, 1], ids=["threads", "asyncio"])
def test_an_example_writes_with_its_token_and_releases(python, client, number):
    assert len(EXAMPLES) == 2
    assert re.fullmatch(r"writing with fence \d+\n", python(EXAMPLES[number]))
    assert client.info("report").holders == ()


def test_a_leak_is_heard_of_and_a_slow_callback_is_not(python):
    slow = "async def main(): asyncio.get_running_loop().slow_callback_duration = 0"
    assert python(f"import asyncio\n{slow}\nasyncio.run(main())") == ""
    assert "ResourceWarning" in python("import socket; socket.socket()")


def test_the_package_says_that_it_is_typed(python):
    folder = python("import leasehold; print(leasehold.__path__[0])").strip()
    assert Path(folder, "py.typed").exists()
