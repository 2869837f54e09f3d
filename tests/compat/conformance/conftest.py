"""Each client is tested on one server and on a group. Each such pair has a worker of its own,
whose tests share the servers, the proxy and the driver."""

import secrets
from contextlib import ExitStack
from functools import cache

import pytest

from harness import Servers

from .deployment import Deployment
from .driver import LANGUAGES, Driver
from .proxy import Proxy


def pytest_generate_tests(metafunc):
    if "language" not in metafunc.fixturenames:
        return
    only = metafunc.definition.get_closest_marker("only_on")
    pairs = [
        pytest.param(language, kind, marks=pytest.mark.xdist_group(f"{language}-{kind}"))
        for language in LANGUAGES
        for kind in (only.args if only else ["server", "group"])
    ]
    metafunc.parametrize(("language", "kind"), pairs)


@pytest.fixture(scope="package")
def shared():
    with ExitStack() as stack:
        yield stack


@pytest.fixture(scope="package")
def deployments(shared, tmp_path_factory):
    # In memory, because a sync on a busy disk can outlast a client's timeout.
    servers = shared.enter_context(Servers(root="/dev/shm"))
    return cache(lambda kind: Deployment(servers, tmp_path_factory.mktemp(kind), kind))


@pytest.fixture(scope="package")
def idle_drivers():
    """By language and kind: a driver and its proxy, which the last test left in good order."""
    return {}


@pytest.fixture
def deployment(deployments, kind):
    return deployments(kind)


@pytest.fixture
def driver_and_proxy(shared, idle_drivers, deployment, language, kind):
    if not (pair := idle_drivers.pop((language, kind), None)):
        proxy = shared.enter_context(Proxy(deployment.members))
        pair = shared.enter_context(Driver(language, proxy.urls())), proxy
    driver, proxy = pair
    yield pair
    proxy.reset()
    driver.tidy()
    idle_drivers[language, kind] = pair


@pytest.fixture
def client(driver_and_proxy):
    return driver_and_proxy[0]


@pytest.fixture
def proxy(driver_and_proxy):
    """The one that `client` is behind."""
    return driver_and_proxy[1]


@pytest.fixture
def start_client(servers, language, kind):
    """Starts a driver that ends with the test."""
    return lambda urls, **variables: servers.enter_context(Driver(language, urls, **variables))


@pytest.fixture
def own_proxy(servers, deployment):
    return servers.enter_context(Proxy(deployment.members))


@pytest.fixture
def connect(servers, deployment):
    return lambda member=None: servers.enter_context(deployment.connect(member))


@pytest.fixture
def direct(connect):
    return connect()


@pytest.fixture
def name():
    return f"job:{secrets.token_hex(4)}"
