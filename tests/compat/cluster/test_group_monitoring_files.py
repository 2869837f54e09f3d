"""The files in monitoring/ are valid, and ask only for metrics that are exported."""

import json
import re
from functools import partial
from urllib.parse import quote

import pytest
import yaml

from harness import REPOSITORY, run, wait_until
from harness.daemons import http_text, start_daemon

from .group import http_address, http_get

MONITORING = REPOSITORY / "monitoring"


def alerts():
    groups = yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"]
    return [rule for group in groups for rule in group["rules"]]


def metric_names(text):
    return set(re.findall(r"\bleasehold_\w+", text))


@pytest.fixture
def exported(servers, group, shell, tmp_path):
    """The names of the samples of a group's leader, and of a lone server with TLS."""
    shell(
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost -keyout key.pem"
        " -addext subjectAltName=IP:127.0.0.1 -out cert.pem"
    )
    port, (certificate, key) = servers.free_port(), (tmp_path / f"{x}.pem" for x in ("cert", "key"))
    servers.leasehold(f"--http-port={port}", f"--tls-cert={certificate}", f"--tls-key={key}")
    page = shell(f"curl -sSf --cacert cert.pem https://127.0.0.1:{port}/metrics")

    def of_the_leader():
        text = http_get(group.leader(), "/metrics")[1].decode()
        return "\nleasehold_cluster_member_speaks{" in text and text

    page += wait_until(of_the_leader, "the leader to hear from its members")
    return set(re.findall(r"^leasehold_\w+", page, re.MULTILINE))


def test_each_alert_is_valid_and_fires_when_it_should():
    run("promtool", "check", "rules", "--lint-fatal", MONITORING / "alerts.yml")
    run("promtool", "test", "rules", MONITORING / "alerts.test.yml")
    cases = yaml.safe_load((MONITORING / "alerts.test.yml").read_text())["tests"]
    assert {case["name"] for case in cases} == {rule["alert"] for rule in alerts()}


def test_the_docs_name_only_alerts_that_exist():
    pages = "".join(page.read_text() for page in (REPOSITORY / "docs").glob("*.md"))
    named = set(re.findall(r"`(Leasehold[A-Z]\w+)`", pages))
    assert named and named <= {rule["alert"] for rule in alerts()}


def test_every_metric_that_is_asked_for_is_exported(exported):
    for rule in alerts():
        assert set() < metric_names(rule["expr"]) <= exported, rule["alert"]


def test_every_query_of_the_dashboard_finds_data_in_prometheus(servers, group, tmp_path):
    port, settings = servers.free_port(), tmp_path / "prometheus.yml"
    job = {
        "job_name": "leasehold",
        "scrape_interval": "500ms",
        "static_configs": [{"targets": list(map(http_address, group.members))}],
    }
    rules = [str(MONITORING / "alerts.yml")]
    settings.write_text(yaml.safe_dump({"scrape_configs": [job], "rule_files": rules}))
    flags = f"--config.file={settings}", f"--storage.tsdb.path={tmp_path / 'series'}"
    start_daemon(servers, "prometheus", *flags, f"--web.listen-address=127.0.0.1:{port}")
    assert group.leader().connect()("NOSUCH").text

    dashboard = json.loads((MONITORING / "dashboard.json").read_text())
    targets = [target for panel in dashboard["panels"] for target in panel.get("targets", [])]
    assert len(targets) > 30

    def series(target):
        query = target["expr"].replace("$job", "leasehold").replace("$__rate_interval", "1m")
        page = http_text(port, f"/api/v1/query?query={quote(query)}")
        return page and json.loads(page)["data"]["result"]

    for target in targets:
        labels = wait_until(partial(series, target), target["expr"])[0]["metric"]
        assert set(re.findall("{{(.*?)}}", target["legendFormat"])) <= set(labels), target

    # Given a range, a tile shows its last value, so dead servers would still look ready.
    tiles = {it["title"]: it["targets"][0] for it in dashboard["panels"] if it["type"] == "stat"}
    assert all(tile["instant"] and not tile["range"] for tile in tiles.values())

    def ready():
        return [found["value"][1] for found in series(tiles["Servers ready"])]

    wait_until(lambda: ready() == ["3"], "every member to count")
    for member in group.members:
        member.kill()
    wait_until(lambda: ready() == ["0"], "none to count")
