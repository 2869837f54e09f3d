import pytest

from .client import Api


@pytest.fixture
def server(servers):
    return servers.leasehold("--api-port=0")


@pytest.fixture
def api(server):
    return Api(server)
