"""The options and routes that build on a lease, over HTTP."""

from .client import Api

HOUR = 3_600_000


def test_an_observer_hears_of_the_next_leader(api, server):
    assert api.get("leader/observe").ok() == {"token": 0, "owner": None}
    observer = Api(server).send("GET", f"leader/observe?token=0&wait_ms={HOUR}")
    token = api.post("leader/acquire", ttl_ms=HOUR, owner="me").ok()["token"]
    assert observer.answer().ok() == {"token": token, "owner": "me"}
    assert api.get(f"leader/observe?token={token}&wait_ms=10").ok()["token"] == token
