import re

import pytest


@pytest.fixture
def start_site(servers):
    """Starts a server with an HTTP port. Its `page` is the address that it logged."""

    def start(*flags):
        server = servers.leasehold("--http-port", servers.free_port(), *flags)
        server.page = re.search(r"the status page is at (https?://[^/]+/)", server.log())[1]
        return server

    return start
