"""Any member's status page shows the group's locks."""

import json

import pytest

from harness import wait_until
from operations.browser import NARROW, Page
from operations.test_status_page import HOUR

from .group import Group, await_ready, cluster_tool, http_get, start_members


@pytest.fixture
def calm_group(servers, tmp_path):
    """A browser can starve the members for long enough to cause an election."""
    return Group(servers, tmp_path, start_members(servers, tmp_path, "--election-timeout=2s"))


def api(member, path):
    status, body = http_get(member, f"/api/{path}")
    assert status == 200, body
    return json.loads(body)


def address_of_page(member):
    return member.log().rsplit("the status page is at ", 1)[1].split()[0]


def test_a_follower_answers_from_a_leader_that_has_no_page(group):
    leader, follower = group.members[:2]
    leader.terminate()
    leader.flags.remove("--http-port=0")
    leader.start()
    wait_until(lambda: cluster_tool(follower, "transfer", "a").returncode == 0, "the transfer")
    await_ready(follower)
    follower.connect().send("LOCK.ACQUIRE", "kept", "next", HOUR, "WAIT", HOUR)
    wait_until(lambda: api(follower, "overview")["population"]["waiters"] == 1, "the waiter")
    overview = api(follower, "overview")
    assert (overview["info"]["cluster_node"], overview["info"]["cluster_leader"]) == ("b", "a")
    assert not overview["serving"]
    assert api(follower, "activity")["contended"][0]["name"] == "kept"
    assert api(follower, "longest")["expiring"][0]["name"] == "kept"
    assert api(follower, "search?text=KEP")["locks"][0]["waiter_count"] == 1
    lock = api(follower, f"lock?db=0&id={b'kept'.hex()}")
    assert (lock["holders"][0]["token"], lock["waiters"][0]["owner"]) == (group.token, "next")
    assert http_get(follower, "/api/lock?db=16&id=00")[0] == 400
    assert b"leasehold_holders" not in http_get(follower, "/metrics")[1]


def test_a_page_with_no_password_shows_nothing_of_a_leader_that_has_one(group):
    leader, follower = group.members[:2]
    leader.terminate()
    leader.flags.append("--password=sesame")
    leader.start()

    def is_refused():
        cluster_tool(follower, "transfer", "a")
        return b"admits only known clients" in http_get(follower, "/api/activity")[1]

    wait_until(is_refused, "the refusal")
    assert api(follower, "overview")["population"] is None


def test_the_page_marks_who_leads_and_gets_over_an_outage(calm_group, chromium, tmp_path):
    group = calm_group
    leader, viewer = group.leader(), group.follower()
    (third,) = group.others(leader, viewer)
    viewer.connect().send("LOCK.ACQUIRE", "kept", "next-owner", HOUR, "WAIT", HOUR)
    page = Page(chromium)
    page.open(address_of_page(viewer) + f"#db=0&id={b'kept'.hex()}")
    page.shows("#members .leader", f"{group.name(leader)} leader")
    page.shows("#members", f"{group.name(viewer)} voter this member")
    page.shows("#queue", "next-owner")
    page.shows("#contended", "kept")
    page.shows("#longest", "kept")
    page.shows("#figures", "Waiters1")
    page.driver.save_screenshot(tmp_path / "follower.png")

    assert cluster_tool(leader, "transfer", group.name(third)).returncode == 0
    page.shows("#members .leader", f"{group.name(third)} leader")
    page.shows("#queue", "next-owner")

    leader.kill()
    third.kill()
    page.shows("#state", "Not ready")
    page.shows("#group-facts", "no leader")
    page.search("kep")
    wait_until(lambda: "failed" in page.find("#found-count").get_property("textContent"), "it")
    third.start()
    page.shows("#matches", "kept")
    page.shows("#longest", "kept")
    page.shows("#notice", f"Member {group.name(leader)} is not answering")
    page.shows("#queue", "next-owner")
    wait_until(lambda: "not serving" not in page.text("body"), "the errors to go")


def test_a_dead_leader_is_plain_and_a_followers_command_works(
    calm_group, chromium, shell, tmp_path
):
    group = calm_group
    leader, viewer = group.leader(), group.follower()
    dead, page = group.name(leader), Page(chromium)
    page.open(address_of_page(viewer), NARROW)
    page.shows("#group-facts", f"{dead} took the lead", "1 more voter may fail")
    assert page.driver.title.startswith(f"{group.name(viewer)} · ")
    leader.kill()
    page.shows("#state", "Degraded")
    page.shows("#notice", f"Member {dead} is not answering: one more failure stops the group.")
    page.shows("#group-facts", f"took the lead from {dead}")
    assert page.text("#members li:has(.bad) b") == dead
    page.check_layout()
    page.check_accessibility()
    page.driver.save_screenshot(tmp_path / "degraded.png")

    follower = group.others(leader, group.leader(group.others(leader)))[0]
    follower.connect().send("LOCK.ACQUIRE", "kept", "next-owner", HOUR, "WAIT", HOUR)
    page.open(address_of_page(follower))
    page.shows("#blocked", "kept")
    page.find("#blocked a").click()
    page.shows("#break-command", follower.url)
    shell(page.text("#break-command"))
    page.shows("#holders", "next-owner")
    leader.start()
    page.shows("#group-facts", "1 more voter may fail")
    page.shows("#state", "Ready")
