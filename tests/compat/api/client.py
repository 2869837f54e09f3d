"""A caller of --api-port that keeps its connection, and hides no status or header."""

import base64
import json
import re
from http.client import HTTPConnection, HTTPMessage
from typing import NamedTuple

from harness import PATIENCE, wait_until


def locks_url(server):
    return re.findall(r"locks over HTTP are at (\S+)", server.log())[-1]


def basic(login):
    return {"Authorization": "Basic " + base64.b64encode(login.encode()).decode()}


class Answer(NamedTuple):
    status: int
    body: dict
    headers: HTTPMessage

    def ok(self):
        assert self.status == 200, self.body
        assert self.headers["Content-Type"] == "application/json"
        return self.body

    def problem(self):
        """Its status and code, and the field if it names one."""
        assert self.headers["Content-Type"] == "application/problem+json", self.body
        assert self.body["status"] == self.status and self.body["title"] and self.body["detail"]
        assert ("Retry-After" in self.headers) == (self.status == 503)
        field = [self.body["field"]] if "field" in self.body else []
        return (self.status, self.body["code"], *field)


class Api:
    """Paths are below /v1/locks/."""

    def __init__(self, server, headers=None):
        self.connection = HTTPConnection(locks_url(server).split("/")[2], timeout=PATIENCE)
        self.headers = headers or {}
        server.connections.append(self.connection)

    def send(self, method, path, body=None, headers=None):
        path = "/v1/locks" + ("" if path[:1] in "?" else "/") + path
        headers = {"Content-Type": "application/json", **self.headers, **(headers or {})}
        self.connection.request(method, path, body, headers)
        return self

    def begin(self, path, **fields):
        return self.send("POST", path, json.dumps(fields))

    def answer(self):
        response = self.connection.getresponse()
        return Answer(response.status, json.load(response), response.headers)

    def post(self, path, **fields):
        return self.begin(path, **fields).answer()

    def get(self, path):
        return self.send("GET", path).answer()

    def await_waiters(self, name, count):
        wait_until(lambda: self.get(name).ok()["waiter_count"] == count, f"{count} waiters")
