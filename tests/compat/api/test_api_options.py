"""The options and routes that build on a lease, over HTTP."""

from .client import Api

HOUR = 3_600_000


def test_the_time_left_is_that_of_the_name_that_ends_first(api):
    session = {"name": "web", "token": api.post("web/acquire", ttl_ms=HOUR).ok()["token"]}
    api.post("tied/acquire", ttl_ms=9 * HOUR, owner="me", session=session).ok()
    api.post("job/acquire", ttl_ms=9 * HOUR, owner="me").ok()
    renewed = api.post("job/renew", ttl_ms=9 * HOUR, owner="me", also=["tied"]).ok()
    assert HOUR / 2 < renewed["left_ms"] <= HOUR + 1
    long = api.post("job/renew", ttl_ms=HOUR, owner="me", also=["x" * 5000])
    assert long.problem() == (400, "INVALID", "also")


def test_a_lease_ends_with_its_session(api):
    token = api.post("web/acquire", ttl_ms=HOUR, owner="me").ok()["token"]
    tied = {"ttl_ms": 9 * HOUR, "owner": "me", "session": {"name": "web", "token": token}}
    assert api.post("job/acquire", **tied).ok()["left_ms"] <= HOUR + 1
    api.post("web/release", owner="me").ok()
    assert api.post("job/check", owner="me").problem() == (409, "NOTHELD")
    assert api.post("job/acquire", **tied).problem() == (409, "NOSESSION")
    partial = api.post("job/acquire", ttl_ms=1, session={"name": "web"})
    assert partial.problem() == (400, "INVALID", "session.token")


def test_a_wait_that_would_close_a_cycle_is_refused(api, server):
    for name in "ab":
        api.post(f"{name}/acquire", ttl_ms=HOUR, owner=name).ok()
    Api(server).begin("b/acquire", ttl_ms=HOUR, owner="a", wait_ms=HOUR)
    api.await_waiters("b", 1)
    closing = api.post("a/acquire", ttl_ms=HOUR, owner="b", wait_ms=HOUR, no_deadlock=True)
    assert closing.problem() == (409, "DEADLOCK")


def test_an_observer_hears_of_the_next_leader(api, server):
    assert api.get("leader/observe").ok() == {"token": 0, "owner": None}
    observer = Api(server).send("GET", f"leader/observe?token=0&wait_ms={HOUR}")
    token = api.post("leader/acquire", ttl_ms=HOUR, owner="me").ok()["token"]
    assert observer.answer().ok() == {"token": token, "owner": "me"}
    assert api.get(f"leader/observe?token={token}&wait_ms=10").ok()["token"] == token
