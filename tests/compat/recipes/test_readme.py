"""The README's example of the Python package."""

import re

from harness import REPOSITORY

# What the example leaves to its reader.
PRELUDE = """
import sys

url = sys.argv[1]

def write(fence):
    print("fence", fence)
    input()
"""


def test_the_example_writes_under_the_lock(recipe, call, server, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (REPOSITORY / "README.md").read_text(), re.DOTALL)
    [example] = [block for block in blocks if "import leasehold" in block]
    (tmp_path / "example.py").write_text(PRELUDE + example)
    program = recipe(tmp_path / "example.py")
    assert program.read_token("fence") == server.connect(3)("LOCK.INFO", "report")[b"token"]
    program.type()
    assert program.finish() == 0
    assert call("EXISTS", "report") == 0
