"""`leasehold cluster status`, and the metrics that say the same."""

import json
import re
import shutil

from harness import REPOSITORY, wait_until

from .group import cluster_tool, http_get, peer_entry


def status(member, *words):
    return json.loads(cluster_tool(member, "status", "--json", *words).stdout or "{}")


def row(report, name):
    return next((each for each in report.get("members", []) if each["name"] == name), {})


def metrics(member):
    lines = http_get(member, "/metrics")[1].decode().splitlines()
    pairs = (line.split() for line in lines if line.startswith("leasehold_cluster"))
    return {name.removeprefix("leasehold_cluster_"): float(value) for name, value in pairs}


def await_strict(member):
    wait_until(lambda: cluster_tool(member, "status", "--strict").returncode == 0, "--strict")


def test_a_missing_member_shows_and_fails_a_strict_status(group):
    leader, missing = group.leader(), group.follower()
    name = group.name(missing)
    wait_until(lambda: row(status(leader), name).get("release"), "its release")
    await_strict(leader)
    assert "can take 1 more failure." in cluster_tool(leader, "status").stdout
    assert row(status(leader), name)["speaks"] == status(leader)["version"] == 2
    assert metrics(leader)["failure_tolerance"] == 1
    assert "failure_tolerance" not in metrics(missing)
    manual = (REPOSITORY / "docs/monitoring.md").read_text()
    documented = set(re.findall(r"leasehold_cluster_(\w+)", manual))
    assert {metric.partition("{")[0] for metric in metrics(leader)} == documented

    missing.kill()
    wait_until(lambda: row(status(leader), name).get("in_touch") is False, "its silence")
    report, figures = status(leader), metrics(leader)
    assert report["failure_tolerance"] == figures["failure_tolerance"] == 0
    assert row(report, name)["behind"] > 0 and row(report, name)["last_contact_ms"] >= 600
    label = f'{{member="{name}"}}'
    assert figures["member_in_touch" + label] == figures["member_caught_up" + label] == 0
    assert figures["member_behind" + label] > 0
    assert figures["member_last_contact_seconds" + label] >= 0.6
    assert cluster_tool(leader, "status").returncode == 0
    assert cluster_tool(leader, "status", "--strict").returncode == 1
    missing.start()
    await_strict(leader)


def test_differing_settings_are_named_and_a_password_is_not_shown(group):
    leader, odd = group.leader(), group.follower()
    name = group.name(odd)
    odd.terminate()
    odd.flags += ["--password=sesame", "--max-memory=1mb", "--election-timeout=900ms"]
    odd.start()
    differences = wait_until(lambda: row(status(leader), name).get("differences"), "differences")
    assert [
        tuple(each[key] for key in ("setting", "value", "leader_value")) for each in differences
    ] == [
        ("election-timeout", "900ms", "600ms"),
        ("max-memory", str(1 << 20), str(1 << 30)),
        ("password", None, None),
        ("script-timeout", "300ms", "200ms"),
    ]
    assert f"{name} has another --password than the leader" in cluster_tool(leader, "status").stdout
    assert metrics(leader)[f'member_differing_settings{{member="{name}"}}'] == 4


def test_several_urls_lead_past_an_emptied_member(group):
    leader, emptied = group.leader(), group.follower()
    emptied.kill()
    shutil.rmtree(emptied.dir)
    emptied.start()
    assert cluster_tool(emptied, "status").returncode == 1
    # The member's own URL comes last.
    assert status(leader, "--url", emptied.url)["ready"]
    assert cluster_tool(leader, "add", peer_entry(emptied), "--url", emptied.url).returncode == 0
    await_strict(leader)


def test_a_removed_member_says_so_even_if_it_was_down_and_can_be_added_again(group):
    leader, removed = group.leader(), group.follower()
    for is_down in (False, True):
        if is_down:
            removed.kill()
        assert cluster_tool(leader, "remove", group.name(removed)).returncode == 0
        if is_down:
            removed.start()
        wait_until(lambda: b"was removed" in http_get(removed, "/readyz")[1], "the news")
        wait_until(lambda: "was removed" in cluster_tool(removed, "status").stderr, "its status")
        assert "CLUSTERDOWN this member was removed" in removed.connect()("GET", "kept").text
        assert "this member was removed" in removed.log()
        assert cluster_tool(leader, "add", peer_entry(removed)).returncode == 0
        wait_until(lambda: http_get(removed, "/readyz")[0] == 200, "its return")
