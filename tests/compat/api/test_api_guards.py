"""Who may use --api-port, and how much."""

import json
import resource
import signal
import socket
from contextlib import ExitStack

from harness import PATIENCE, wait_until
from operations.manual import block

from .client import Api, basic, locks_url

HOUR = 3_600_000


def test_a_password_is_basic_or_bearer_and_each_request_needs_it(servers):
    server = servers.leasehold("--api-port=0", "--password=sesame")
    api = Api(server)
    for headers, refusal in [
        (basic("anyone:sesame"), None),
        ({}, "NOAUTH"),
        ({"Authorization": "bearer sesame"}, None),
        (basic("anyone:wrong"), "WRONGPASS"),
        ({"Authorization": "Digest sesame"}, "NOAUTH"),
    ]:
        api.headers = headers
        answer = api.post("job/acquire", ttl_ms=HOUR, owner="me")
        if refusal:
            assert answer.problem() == (401, refusal)
            assert answer.headers["WWW-Authenticate"].startswith("Basic")
        else:
            answer.ok()
    assert "refused a login" in server.log() and "sesame" not in server.log()


def test_users_are_held_to_their_rights(servers, tmp_path):
    users = tmp_path / "users"
    rules = """user default on nopass ~* +@all
        user team on >{} ~team:* +@lock -lock.break
        user writer on >w %W~* +@lock
    """
    users.write_text(rules.format("old").rstrip(" "))
    server = servers.leasehold("--api-port=0", f"--users-file={users}")
    team, call = Api(server, basic("team:old")), server.connect()

    # Neither may go on as `default`, or in database 0.
    wrong = Api(server, basic("team:wrong")).post("team:a/acquire", ttl_ms=HOUR)
    assert wrong.problem() == (401, "WRONGPASS")
    assert team.post("team:a/acquire?db=1", ttl_ms=HOUR).problem() == (403, "NOPERM")
    assert team.post("other/acquire", ttl_ms=HOUR).problem() == (403, "NOPERM")
    assert team.post("team:a/acquire", ttl_ms=HOUR, also=["other"]).problem() == (403, "NOPERM")
    assert call("DBSIZE") == 0

    assert Api(server, basic("writer:w")).post("other/acquire", ttl_ms=HOUR).ok()["left_ms"] is None
    token = team.post("team:a/acquire", ttl_ms=HOUR).ok()["token"]
    assert team.post("team:a/break", token=token).problem() == (403, "NOPERM")
    assert team.get("other").problem() == (403, "NOPERM")
    assert [lock["name"] for lock in team.get("").ok()["locks"]] == ["team:a"]
    assert team.get("team:a").ok()["holders"][0]["user"] == "team"

    users.write_text(rules.format("new").rstrip(" "))
    server.process.send_signal(signal.SIGHUP)
    wait_until(lambda: team.get("team:a").status == 401, "the old password to fail")


def test_tls_and_certificates_that_name_a_user(servers, shell, tmp_path):
    shell(block("operations.md", "openssl req"))
    name = shell("openssl x509 -in client.pem -noout -subject").split("=")[-1].strip()
    (tmp_path / "users").write_text(f"user {name} on ~* +@lock\n")
    files = {"cert": "server.pem", "key": "server.key", "client-ca": "ca.pem"}
    flags = [f"--tls-{flag}={tmp_path / file}" for flag, file in files.items()]
    login = ["--tls-client-user=cn", f"--users-file={tmp_path / 'users'}"]
    url = locks_url(servers.leasehold("--api-port=0", *flags, *login))
    assert url.startswith("https://")
    curl = "curl -sSf --cacert ca.pem --cert client.pem --key client.key"
    shell(f"""{curl} --json '{{"ttl_ms":{HOUR}}}' {url}/job/acquire""")
    assert json.loads(shell(f"{curl} {url}/job"))["holders"][0]["user"] == name
    shell(f"! curl -sf --cacert ca.pem {url}/job")


def test_what_a_web_page_can_send_is_refused(servers):
    server = servers.leasehold("--api-port=0", "--api-host=locks.test, other.test")
    api, body = Api(server), json.dumps({"ttl_ms": HOUR})
    for headers in [
        {"Origin": "https://page.test"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "page.test:80"},
    ]:
        for request in [("POST", "k/acquire", body), ("GET", "k", None), ("OPTIONS", "k", None)]:
            answer = api.send(*request, headers).answer()
            assert answer.problem() == (403, "ORIGIN")
            assert not [name for name in answer.headers if "access-control" in name.lower()]
    for kind in ["text/plain", "application/x-www-form-urlencoded", "text/plain; application/json"]:
        answer = api.send("POST", "k/acquire", body, {"Content-Type": kind}).answer()
        assert answer.problem() == (415, "NOTJSON")
    assert server.connect()("DBSIZE") == 0
    for headers in [{"Host": "LOCKS.test:80"}, {"Host": "localhost"}, {"Sec-Fetch-Site": "none"}]:
        api.send("GET", "k", None, headers).answer().ok()


def test_a_web_page_cannot_read_as_a_user_with_no_password(servers, tmp_path):
    (tmp_path / "users").write_text("user viewer on nopass ~* +@all\n")
    server = servers.leasehold("--api-port=0", f"--users-file={tmp_path / 'users'}")
    api = Api(server, basic("viewer:x"))
    assert api.send("GET", "k", None, {"Host": "page.test"}).answer().problem() == (403, "ORIGIN")
    api.get("k").ok()


def test_requests_that_are_too_large_or_too_slow(servers):
    server = servers.leasehold("--api-port=0", "--handshake-timeout=1s")
    slow = Api(server).send("POST", "k/acquire", "{", {"Content-Length": "20"})
    large = Api(server).post("k/acquire", ttl_ms=HOUR, owner="x" * 1_000_000)
    assert large.problem() == (413, "TOOLARGE")
    assert Api(server).send("GET", "x" * 17_000).connection.getresponse().status == 431
    assert slow.answer().problem() == (408, "SLOW")


def test_a_caller_over_the_memory_budget_is_closed(servers):
    server = servers.leasehold("--api-port=0", "--max-client-memory=100kb")
    Api(server).send("POST", "k/acquire", " " * 60_000, {"Content-Length": "60001"})
    wait_until(lambda: "--max-client-memory is used up" in server.log(), "it to be closed")
    Api(server).get("k").ok()


def test_a_server_that_may_not_serve_yet_says_that_nothing_happened(servers):
    api = Api(servers.leasehold("--api-port=0", "--start-wait=1h"))
    assert api.post("job/acquire", ttl_ms=HOUR).problem() == (503, "LOADING")


def test_connections_past_the_limit_are_told_to_retry(servers):
    server = servers.leasehold("--api-port=0", "--max-api-clients=2")
    for seated in [Api(server), Api(server)]:
        seated.get("job").ok()
    assert Api(server).get("job").problem() == (503, "BUSY")
    assert server.connect()("PING") == "PONG"


def test_ten_thousand_wait_and_the_holder_still_gets_in(servers):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    server = servers.leasehold("--api-port=0", "--max-clients=10", "--handshake-timeout=2m")
    api = Api(server)
    api.post("job/acquire", ttl_ms=HOUR, owner="holder").ok()
    body = json.dumps({"ttl_ms": HOUR, "wait_ms": HOUR})
    request = "POST /v1/locks/job/acquire HTTP/1.1\r\nContent-Type: application/json\r\n"
    request += f"Content-Length: {len(body)}\r\n\r\n{body}"

    def await_waiters(count):
        wait_until(lambda: api.get("").ok()["locks"][0]["waiter_count"] == count, "the waiters")

    with ExitStack() as stack:
        address, waiters = (api.connection.host, api.connection.port), []
        for count in range(1, 10_001):
            waiters.append(stack.enter_context(socket.create_connection(address, PATIENCE)))
            waiters[-1].sendall(request.encode())
            if count == 1 or count % 2000 == 0:
                await_waiters(count)
        late = Api(server)
        assert late.post("job/acquire", ttl_ms=HOUR, wait_ms=HOUR).problem() == (503, "BUSY")
        late.post("free/acquire", ttl_ms=HOUR, wait_ms=HOUR).ok()
        Api(server).post("job/release", owner="holder").ok()
        assert waiters[0].recv(4096).startswith(b"HTTP/1.1 200 ")
