"""docs/libraries.md names the versions that the suite really runs."""

import json
import re

from harness import REPOSITORY

PINS = REPOSITORY / "tests/compat/pins"


def pinned():
    yield from re.findall(r"(.+)==(.+)", (PINS / "requirements.txt").read_text())
    for name, version in json.loads((PINS / "package.json").read_text())["dependencies"].items():
        yield tuple(version[4:].rsplit("@", 1)) if version.startswith("npm:") else (name, version)


def test_the_versions_shown_as_run_are_the_pinned_ones():
    page = (REPOSITORY / "docs/libraries.md").read_text()
    rows = re.findall(r"^\| `(.+?)`.*? \| (.+?) \|.*\| Run", page, re.MULTILINE)
    shown = {(package, version) for package, versions in rows for version in versions.split(", ")}
    assert ("redlock", "4.2.0") in shown
    assert shown <= set(pinned())
