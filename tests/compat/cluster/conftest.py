import os

import pytest

from harness import REPOSITORY, run

from .group import Group, start_members


@pytest.fixture
def group(servers, tmp_path):
    """Three members on loopback ports."""
    return Group(servers, tmp_path, start_members(servers, tmp_path))


@pytest.fixture(scope="session")
def first_release():
    """The path of its binary."""
    build = REPOSITORY / "tests/compat/build-first-release"
    return os.environ.get("LEASEHOLD_OLD_BIN") or run(build, timeout=1200).strip()
