"""Each route does what its command does, and a bad request is told which field is wrong."""

import json

from .client import Api

HOUR = 3_600_000


def test_a_lease_is_taken_kept_and_released(api, call):
    granted = api.post("a%2Fb%20%C3%A9/acquire", ttl_ms=HOUR).ok()
    owner, token = granted["owner"], granted["token"]
    assert HOUR - 60_000 < granted["left_ms"] <= HOUR + 1
    assert call("LOCK.CHECK", "a/b é", owner)[0] == token

    def post(action, **fields):
        return api.post(f"a%2Fb%20%C3%A9/{action}", **fields)

    assert post("acquire", ttl_ms=HOUR).problem() == (409, "HELD")
    assert post("acquire", ttl_ms=HOUR, wait_ms=20).problem() == (409, "HELD")
    assert post("acquire", ttl_ms=1, owner=owner).ok()["token"] == token
    assert post("acquire", ttl_ms=1, owner=owner, shared=True).problem() == (409, "CONFLICT")
    assert post("renew", owner=owner, ttl_ms=2 * HOUR, token=token).ok()["left_ms"] > HOUR + 1
    assert post("renew", owner=owner, ttl_ms=1, token=token + 1).problem() == (409, "NOTHELD")
    assert post("check", owner=owner).ok()["token"] == token
    assert post("release", owner=owner, token=token + 1).ok() == {"released": 0}
    assert post("release", owner=owner, token=token).ok() == {"released": 1}
    assert post("check", owner=owner).problem() == (409, "NOTHELD")


def test_every_kind_of_lease_and_the_reports(api, server):
    api.post("file/acquire", ttl_ms=HOUR, owner="r", shared=True, range=[-5, 5]).ok()
    api.post("pool/acquire", ttl_ms=HOUR, owner="u", limit=3, units=2).ok()
    token = api.post("x/acquire", ttl_ms=HOUR, owner="m", also=["y", "z"]).ok()["token"]
    assert api.post("pool/renew", ttl_ms=1, owner="u", units=4).problem() == (409, "NOROOM")
    assert api.post("x/renew", ttl_ms=1, owner="m", units=1).problem() == (409, "CONFLICT")
    # `y` lasts no longer than was asked, though `x` does.
    api.post("x/renew", ttl_ms=9 * HOUR, owner="m").ok()
    renewed = api.post("x/renew", ttl_ms=HOUR, owner="m", also=["y"]).ok()
    assert HOUR / 2 < renewed["left_ms"] <= HOUR + 1

    info, native = api.get("file").ok(), server.connect(3)("LOCK.INFO", "file")
    assert set(info) == {name.decode() for name in native}
    (holder,) = info["holders"]
    assert set(holder) == {name.decode() for name in native[b"holders"][0]}
    assert (holder["kind"], holder["range"], holder["client_name"]) == ("shared", [-5, 5], "http")
    assert holder["address"] == "{}:{}".format(*api.connection.sock.getsockname())
    assert api.get("free").ok()["type"] == "none"

    names, cursor = [], None
    while cursor != "0":
        page = api.get(f"?count=1&cursor={cursor or 0}").ok()
        names, cursor = names + [lock["name"] for lock in page["locks"]], page["cursor"]
    assert sorted(names) == ["file", "pool", "x", "y", "z"]
    assert [lock["name"] for lock in api.get("?owner=m&match=y*").ok()["locks"]] == ["y"]

    assert api.post("z/break", token=token, reason="stuck").ok() == {"broken": True}
    assert api.post("z/break", token=token).ok() == {"broken": False}
    assert server.connect(3)("LOCK.HISTORY")[0][b"reason"] == b"stuck"
    assert api.post("x/release", owner="m", also=["y", "z"]).ok() == {"released": 2}


def test_a_report_larger_than_any_buffer_arrives_whole(api, call):
    owners = [f"{number:03}\r\n" * 800 for number in range(100)]
    for owner in owners:
        call("LOCK.ACQUIRE", "wide", owner, HOUR, "SHARED")
    assert [holder["owner"] for holder in api.get("wide").ok()["holders"]] == owners


def test_a_stock_is_reserved_and_sold_once(api):
    assert api.get("seats/stock").problem() == (404, "NOSTOCK")
    assert api.post("seats/stock", set=10).ok() == {"stock": 10, "available": 10}
    token = api.post("seats/acquire", ttl_ms=HOUR, owner="cart", units=2).ok()["token"]
    assert api.post("seats/stock", add=-1).ok() == {"stock": 9, "available": 7}
    for _ in range(2):
        assert api.post("seats/commit", owner="cart", token=token).ok() == {"token": token}
    assert api.get("seats/stock").ok() == {"stock": 7, "available": 7}
    assert api.post("seats/commit", owner="other").problem() == (409, "NOTHELD")


def test_a_commit_can_say_how_many_units_it_sells(api):
    api.post("seats/stock", set=5).ok()
    token = api.post("seats/acquire", ttl_ms=HOUR, owner="cart", units=2).ok()["token"]
    assert api.post("seats/commit", owner="cart", units=0).problem() == (400, "INVALID", "units")
    assert api.post("seats/commit", owner="cart", units=6).problem() == (409, "NOROOM")
    assert api.post("seats/commit", owner="cart", units=3).ok() == {"token": token}
    assert api.get("seats/stock").ok() == {"stock": 2, "available": 2}


def test_each_request_has_its_own_database(api, call):
    for path in ["job/acquire?db=3", "job/acquire", "job/acquire?db=15"]:
        api.post(path, ttl_ms=HOUR, owner=path).ok()
    assert call("GET", "job") == b"job/acquire"
    call("SELECT", 3)
    assert call("GET", "job") == b"job/acquire?db=3"


def test_http_and_redis_share_a_queue_that_a_caller_leaves_by_hanging_up(api, server, call):
    first = call("LOCK.ACQUIRE", "job", "holder", HOUR)
    gone = Api(server).begin("job/acquire", ttl_ms=HOUR, wait_ms=HOUR, owner="gone")
    api.await_waiters("job", 1)
    second = Api(server).begin("job/acquire", ttl_ms=HOUR, wait_ms=HOUR, owner="second")
    api.await_waiters("job", 2)
    third = server.connect()
    third.send("LOCK.ACQUIRE", "job", "third", HOUR, "WAIT", HOUR)
    api.await_waiters("job", 3)
    gone.connection.close()
    api.await_waiters("job", 2)

    call("LOCK.RELEASE", "job", "holder")
    token = second.answer().ok()["token"]
    second.post("job/release", owner="second").ok()
    assert first < token < third.read()


def test_a_hang_up_is_seen_behind_more_input(api, server):
    api.post("job/acquire", ttl_ms=HOUR).ok()
    for more in [b"\r\n", b"GET /v1/locks HTTP/1.1\r\n\r\n" * 100]:
        gone = Api(server).begin("job/acquire", ttl_ms=HOUR, wait_ms=HOUR)
        gone.connection.send(more)
        api.await_waiters("job", 1)
        gone.connection.close()
        api.await_waiters("job", 0)


def test_a_connection_goes_on_after_its_client_is_killed(api, call):
    api.get("job").ok()
    assert call("CLIENT", "KILL", "TYPE", "normal") == 1
    api.post("job/acquire", ttl_ms=HOUR).ok()


def test_a_refusal_names_the_field_and_changes_nothing(api, call):
    long = "x" * 4097
    for path, fields, field in [
        ("k/acquire", {"ttl_ms": 0}, "ttl_ms"),
        ("k/acquire", {"ttl_ms": 2**63 - 1}, "ttl_ms"),
        ("k/acquire", {"ttl_ms": "5"}, "ttl_ms"),
        ("k/acquire", {"ttl": 5}, "ttl"),
        ("k/acquire", {"owner": ""}, "owner"),
        ("k/acquire", {"owner": long}, "owner"),
        (f"{long}/acquire", {}, "name"),
        ("k/acquire", {"wait_ms": -1}, "wait_ms"),
        ("k/acquire", {"range": [2, 1]}, "range"),
        ("k/acquire", {"range": [1, 2], "also": ["b"]}, "range"),
        ("k/acquire", {"range": [1, "2"]}, "range[1]"),
        ("k/acquire", {"limit": 0}, "limit"),
        ("k/acquire", {"limit": 1, "shared": True}, "limit"),
        ("k/acquire", {"limit": 1, "units": 2}, "units"),
        ("k/acquire", {"also": list(map(str, range(64)))}, "also"),
        ("k/acquire?db=16", {}, "db"),
        ("k/acquire?db=1&db=2", {}, "db"),
        ("k/acquire?wait_ms=5", {}, "wait_ms"),
        ("k/renew", {}, "owner"),
        ("k/renew", {"owner": "a", "token": -1}, "token"),
    ]:
        answer = api.post(path, **{"ttl_ms": HOUR, **fields})
        assert answer.problem() == (400, "INVALID", field), fields
    assert api.post("k/break", token=1, reason=long).problem() == (400, "INVALID", "reason")
    assert api.post("k/stock", set=1, add=1).problem() == (400, "INVALID", "set")
    for query in ["cursor=x", "count=0", "count=1001", "count=x", "colour=red", f"match={long}"]:
        assert api.get(f"?{query}").problem() == (400, "INVALID", query.split("=")[0])
    for body in ["", "[5]", "{", '{"ttl_ms":5}x']:
        assert api.send("POST", "k/acquire", body).answer().problem() == (400, "INVALID")
    twice = api.send("POST", "k/acquire", '{"ttl_ms":5,"ttl_ms":6}').answer()
    assert twice.problem() == (400, "INVALID", "ttl_ms")
    for path in ["/acquire", "a/b/acquire"]:
        assert api.post(path, ttl_ms=HOUR).problem() == (404, "NOROUTE")
    wrong_method = api.get("k/acquire")
    assert (wrong_method.problem(), wrong_method.headers["Allow"]) == ((405, "METHOD"), "POST")
    assert call("DBSIZE") == 0


def test_a_body_may_be_as_editors_save_it(api):
    body = "\ufeff" + json.dumps({"ttl_ms": HOUR, "owner": None}, indent=2) + "\r\n"
    kind = {"Content-Type": "Application/JSON; charset=utf-8"}
    assert api.send("POST", "k/acquire", body.encode(), kind).answer().ok()["owner"]
