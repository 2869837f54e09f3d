"""Caps on hold time, over HTTP, and after a restart."""

from .client import Api

HOUR = 3_600_000


def test_a_cap_is_stored_and_refuses_a_renewal(api, server):
    assert api.post("k/acquire", ttl_ms=1, max_hold_ms=0).problem()[2] == "max_hold_ms"
    api.post("k/acquire", ttl_ms=HOUR, owner="a", max_hold_ms=2 * HOUR).ok()
    server.restart()
    api = Api(server)
    assert api.post("k/renew", ttl_ms=3 * HOUR, owner="a").problem() == (409, "MAXHOLD")
    assert api.get("k").ok()["holders"][0]["max_hold_ms"] == 2 * HOUR


def test_a_repeat_promises_no_more_than_its_shortest_name_has(servers):
    api = Api(servers.leasehold("--api-port=0", "--max-hold", "capped=1h"))
    token = api.post("free/acquire", ttl_ms=HOUR, owner="a", also=["capped"]).ok()["token"]
    again = api.post("free/acquire", ttl_ms=5 * HOUR, owner="a", also=["capped"]).ok()
    assert again["token"] == token and 0 < again["left_ms"] <= HOUR + 1
