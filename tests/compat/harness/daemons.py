"""Other people's servers, such as Prometheus, which end with the test."""

import subprocess
from contextlib import closing, suppress
from http.client import HTTPConnection

from .waiting import PATIENCE


def start_daemon(servers, *command):
    """pytest shows what it prints beside a failure."""
    process = servers.enter_context(subprocess.Popen(map(str, command)))
    servers.callback(process.kill)


def http_text(port, path):
    """The page on a loopback port, or None until that is served."""
    connection = HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
    with suppress(ConnectionError), closing(connection):
        connection.request("GET", path)
        response = connection.getresponse()
        return response.read().decode() if response.status == 200 else None
