import pytest

from .comparison import Findings


@pytest.fixture
def both(servers, server):
    """Redis, then the server under test. At this tick rate Redis ends short waits promptly."""
    return servers.redis("--hz", 500), server


@pytest.fixture
def findings(request):
    return Findings(request.node.name)
