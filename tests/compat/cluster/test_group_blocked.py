"""From the alert to the name to the fix, alone and in a group."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
import yaml

from harness import PATIENCE, REPOSITORY, run, wait_until
from operations.manual import block

from .group import http_get

HOUR = 3_600_000
NAME = "billing:close-month"


def longest_blocked(server):
    scraped = http_get(server, "/metrics")[1].decode()
    found = re.search(r"^leasehold_longest_blocked_seconds (.+)", scraped, re.MULTILINE)
    return float(found[1]) if found else 0


def check_alert(server, home, description):
    """Has Prometheus fire the alert on this server's own samples, with exactly this text."""
    address = server.log().rsplit("the status page is at ", 1)[1].split("/")[2]
    scraped = http_get(server, "/metrics")[1].decode()
    samples = re.findall(r"^(leasehold_(?:longest_blocked|client_port)\w*) (.+)", scraped, re.M)
    # Each minute adds what the blocked time would gain, and nothing to the port.
    series = [
        {
            "series": f'{name}{{instance="{address}"}}',
            "values": f"{value}+{60 * ('blocked' in name)}x20",
        }
        for name, value in samples
    ]
    annotations = {
        "summary": f"A lock on {address} has kept clients out for over 5 minutes",
        "description": description.format(address=address),
    }
    alert = {"exp_labels": {"instance": address, "severity": "warning"}}
    fired = {"eval_time": "10m", "alertname": "LeaseholdBlocked"}
    fired["exp_alerts"] = [alert | {"exp_annotations": annotations}]
    case = {"interval": "1m", "input_series": series, "alert_rule_test": [fired]}
    rules = [str(REPOSITORY / "monitoring/alerts.yml")]
    (home / "case.yml").write_text(yaml.safe_dump({"rule_files": rules, "tests": [case]}))
    run("promtool", "test", "rules", home / "case.yml")


def poll(client):
    return client.lock(NAME, timeout=600).acquire(blocking_timeout=PATIENCE)


def queue(client):
    return client.execute_command("LOCK.ACQUIRE", NAME, "next", HOUR, "WAIT", PATIENCE * 1000)


@pytest.mark.parametrize("wait", [poll, queue])
@pytest.mark.parametrize("setting", ["alone", "group"])
def test_the_alert_leads_to_the_name_and_the_runbook_frees_it(
    setting, wait, request, servers, shell, tmp_path
):
    if setting == "group":
        group = request.getfixturevalue("group")
        scraped, entry = group.leader(), group.follower()
    else:
        scraped = entry = servers.leasehold("--http-port=0")
    client = redis.Redis("127.0.0.1", entry.port, db=2, socket_timeout=2 * PATIENCE)
    servers.callback(client.close)
    for name in [*(f"healthy:{number}" for number in range(12)), NAME]:
        assert client.lock(name, timeout=3600).acquire()
    assert longest_blocked(scraped) == 0
    waiting = servers.enter_context(ThreadPoolExecutor()).submit(wait, client)
    wait_until(lambda: longest_blocked(scraped) >= 1, "the metric")

    command = f"leasehold ls --blocked --url redis://127.0.0.1:{scraped.port}"
    check_alert(
        scraped,
        tmp_path,
        f"The name is first in `{command}` and on http://{{address}}/. "
        'Then see "A stuck lock" in docs/operations.md.',
    )
    heading, row = shell(command).splitlines()
    assert heading.startswith("NAME") and row.split()[:2] == [NAME, "2"]
    assert json.loads(http_get(entry, "/api/activity")[1])["blocked"][0]["name"] == NAME

    def follow(containing, **replacements):
        script = block("operations.md", containing)
        for old, new in replacements.values():
            script = script.replace(old, str(new))
        return shell(script, LEASEHOLD_URL=entry.url)

    (blocked,) = json.loads(shell("leasehold ls --blocked --json", LEASEHOLD_URL=entry.url))
    looked = follow("leasehold ls --address", address=("10.0.0.7", "127.0.0.1"))
    assert blocked["address"] in looked and "healthy:11" in looked
    follow("leasehold break", token=("1798200765029352", blocked["token"]))
    assert waiting.result()
    assert longest_blocked(scraped) == 0


def test_a_new_leader_knows_how_long_a_waiter_was_blocked_and_who_flushed(group):
    leader, follower = group.leader(), group.follower()
    call = follower.connect(3)
    for line in ["SELECT 1", "SET lost me", "FLUSHDB"]:
        call(*line.split())
    follower.connect().send("LOCK.ACQUIRE", "kept", "next", HOUR, "WAIT", HOUR)
    (before,) = wait_until(lambda: call("LOCK.BLOCKED"), "it to be blocked")
    leader.kill()
    (after,) = call("LOCK.BLOCKED")
    assert after[b"name"] == b"kept" and after[b"blocked_ms"] > before[b"blocked_ms"]
    (flush,) = call("LOCK.HISTORY", "BREAKS")
    assert (flush[b"event"], flush[b"leases"]) == (b"flushed", 1)
    assert flush[b"broken_by"].startswith(b"127.0.0.1:")
