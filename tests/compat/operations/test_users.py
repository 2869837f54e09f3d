"""Users on the HTTP port, in the tools, in certificates and in the log."""

import hashlib
import json
import os
import signal
import time

import pytest

from harness import Error, run, wait_until

from .browser import Page
from .manual import block
from .test_securing import status
from .test_status_page import HOUR

USERS = """
user billing on >b-secret ~billing:* &billing:* +@all -@dangerous
user search on >s-secret ~search:* +@all -@dangerous
user client on ~client:* +@all -@dangerous
user cron on >c-secret ~cron:* +@lock
user scraper on >m-secret +info
user ops on >o-secret ~* &* +@all
"""


@pytest.fixture
def users_file(tmp_path):
    (tmp_path / "users").write_text(USERS)
    return tmp_path / "users"


@pytest.fixture
def site(start_site, users_file):
    return start_site("--users-file", users_file, "--log-format=json")


def log_in(server, user):
    call = server.connect()
    assert call("AUTH", user, f"{user[0]}-secret") == "OK"
    return call


def audit(server):
    return [entry for entry in map(json.loads, server.log().splitlines()) if "event" in entry]


def test_the_manuals_file_gives_the_rights_that_it_says(servers, users_file):
    users_file.write_text(block("users.md", "user billing on"))
    call = servers.leasehold("--users-file", users_file, "--password=x").connect()
    assert call("AUTH", "x") == "OK"
    for user, allowed, refused in [
        ("billing", "LOCK.ACQUIRE billing:a me 1", "LOCK.BREAK billing:a 1"),
        ("search", "GET billing:a", "DEL billing:a"),
        ("metrics", "INFO", "GET billing:a"),
    ]:
        assert call("ACL", "DRYRUN", user, *allowed.split()) == "OK"
        assert b"no permissions" in call("ACL", "DRYRUN", user, *refused.split())


def test_a_bad_file_stops_the_start_and_names_its_line(shell, users_file):
    start = "! leasehold --port 0 --durability memory --users-file users {} 2>&1"
    users_file.write_text("user a on\n\nuser b on hunter2\n")
    assert "users: line 3: word 4 is not a rule" in shell(start.format(""))
    users_file.write_text("user default on nopass\n")
    assert "--allow-no-password" in shell(start.format("--bind 0.0.0.0"))


def test_a_changed_file_is_read_by_itself_and_a_bad_one_changes_nothing(site, shell, users_file):
    billing, search, ops = (log_in(site, user) for user in ["billing", "search", "ops"])

    def is_failing():
        metrics = shell(f"curl -sSf -u scraper:m-secret {site.page}metrics")
        return 'leasehold_reload_failing{file="users-file"} 1' in metrics

    users_file.write_text(USERS.replace("user search on", "user search of"))
    wait_until(is_failing, "the metric")
    assert "line 3: word 3" in site.log() and search("PING") == "PONG"
    users_file.write_text(USERS.replace("user search on", "user search off"))
    with pytest.raises(ConnectionError):
        search.read()
    wait_until(lambda: not is_failing(), "the metric to fall")

    users_file.write_text(USERS.replace(">b-secret", ">b-next"))
    site.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "#" + digest("b-next") in str(ops("ACL", "LIST")), "the new password")
    assert billing("PING") == "PONG"
    assert "WRONGPASS" in site.connect()("AUTH", "billing", "b-secret").text


def digest(password):
    return hashlib.sha256(password.encode()).hexdigest()


def test_the_http_port_shows_a_user_only_its_own_names(site, shell):
    for user in ["billing", "search"]:
        call = log_in(site, user)
        call("SET", f"{user}:lasting", "me")
        call("SET", f"{user}:lapsed", "me", "PX", 1)
        call("LOCK.ACQUIRE", f"{user}:job", "me", HOUR)
        call("LOCK.ACQUIRE", f"{user}:job", "you", HOUR)
    ops = log_in(site, "ops")
    wait_until(lambda: len(ops("LOCK.HISTORY")) == 2, "the leases to lapse")

    def seen(login, path):
        body = shell(f"curl -sSf -u {login} '{site.page}api/{path}'")
        return [team for team in ["billing", "search"] if f'"{team}:' in body]

    for path in ["longest", "activity", "search?text=:", "search?text=*"]:
        assert seen("ops:o-secret", path) == ["billing", "search"]
        assert seen("billing:b-secret", path) == ["billing"]
        assert seen("search:s-secret", path) == ["search"]
    assert seen("billing:b-secret", "search?text=search:job") == []
    lock = f"api/lock?db=0&id={b'search:job'.hex()}"
    for login, path, expected in [
        ("search:s-secret", lock, "200"),
        ("billing:b-secret", lock, "403"),
        ("billing:b-secret", "metrics", "403"),
        ("scraper:m-secret", "metrics", "200"),
        ("scraper:m-secret", "api/overview", "403"),
        ("billing:s-secret", "", "401"),
        ("anyone:b-secret", "", "401"),
        (":", "", "401"),
    ]:
        assert status(shell, f"'{site.page}{path}'", f"-u {login}") == expected, (login, path)


def test_a_browser_is_asked_to_log_in_when_default_lacks_the_rights(start_site, shell, users_file):
    users_file.write_text(USERS + "user default on nopass +ping\n")
    url = start_site("--users-file", users_file).page + "api/overview"
    assert status(shell, url) == "401"
    assert status(shell, url, "-u billing:b-secret") == "200"


def test_the_status_page_names_the_holders_user(site, chromium):
    log_in(site, "billing")("LOCK.ACQUIRE", "billing:job", "me", HOUR)
    log_in(site, "search")("LOCK.ACQUIRE", "search:job", "me", HOUR)
    page, url = Page(chromium), site.page.replace("//", "//billing:b-secret@")
    page.open(f"{url}#db=0&id={b'billing:job'.hex()}")
    page.shows("body", "billing:job", " as billing")
    assert "search:job" not in page.text("body")


def test_the_tools_take_a_user_from_a_flag_a_variable_or_the_url(site, shell):
    def tool(words, **variables):
        return shell(words, LEASEHOLD_URL=site.url, **variables)

    billing = {"LEASEHOLD_USER": "billing", "LEASEHOLD_PASSWORD": "b-secret"}
    shown = tool("leasehold run billing:job -- leasehold show billing:job --json", **billing)
    assert json.loads(shown)["holders"][0]["user"] == "billing"
    token = log_in(site, "search")("LOCK.ACQUIRE", "search:job", "me", HOUR)
    assert tool("leasehold ls", **billing) == "No locks.\n"
    assert "NOPERM" in tool("! leasehold run search:job -- true 2>&1", **billing)
    assert "NOPERM" in tool(f"! leasehold break search:job {token} 2>&1", **billing)
    assert "search:job" in tool("leasehold ls --user search --password s-secret")
    assert "not accepted" in tool("! leasehold ls --user search 2>&1")
    url = site.url.replace("//", "//ops:o-secret@")
    tool(f"leasehold break search:job {token} --url {url}", **billing)
    past = tool(f"leasehold show search:job --url {url}").splitlines()[-1].split()
    assert "search" in past and past[-1] == "ops"


def test_run_needs_only_the_lock_commands_even_to_wait(site, shell):
    log_in(site, "ops")("LOCK.ACQUIRE", "cron:job", "earlier", 2000)
    url = site.url.replace("//", "//cron:c-secret@")
    assert shell(f"leasehold run cron:job --url {url} -- echo ran") == "ran\n"


def test_a_certificate_logs_in_as_the_user_that_it_names(start_site, shell, users_file, tmp_path):
    shell(block("operations.md", "openssl req"))
    files = {"cert": "server.pem", "key": "server.key", "client-ca": "ca.pem"}
    flags = [f"--tls-{flag}={tmp_path / name}" for flag, name in files.items()]
    users_file.write_text(USERS + "user default on nopass ~* +@all\n")
    server = start_site("--users-file", users_file, "--tls-client-user=CN", *flags)

    def options(name):
        return f"--cacert ca.pem --cert {name}.pem --key {name}.key"

    def cli(name, words):
        return shell(f"redis-cli --tls -p {server.port} {options(name)} {words}").strip()

    assert cli("client", "ACL WHOAMI") == "client"
    assert "NOPERM" in cli("client", "GET billing:job")
    assert cli("client", "--user billing --pass b-secret ACL WHOAMI") == "billing"
    assert status(shell, server.page + "api/activity", options("client")) == "200"
    assert status(shell, server.page + "metrics", options("client")) == "403"
    # The server's own certificate is from the same authority, and names no user.
    assert "NOAUTH" in cli("server", "ACL WHOAMI")
    assert status(shell, server.page, options("server")) == "401"
    assert "its certificate names no user" in server.log()


def test_the_log_says_who_did_what(site):
    billing, ops = log_in(site, "billing"), log_in(site, "ops")
    token = billing("LOCK.ACQUIRE", "billing:job", "me", HOUR)
    ops("LOCK.BREAK", "billing:job", token, "REASON", "stuck\n\x1b[2J")
    for line in ["FLUSHALL", "CLIENT KILL USER billing", "ACL LOAD", "AUTH search guess"]:
        ops(*line.split())
    ops("AUTH", "o-secret", "ops")
    address = "{}:{}".format(*ops.socket.getsockname())
    assert {entry["address"] for entry in audit(site)} == {address}
    assert [(entry["event"], entry["user"], entry.get("reason")) for entry in audit(site)] == [
        ("break", "ops", r"stuck\n\u{1b}[2J"),
        ("flush", "ops", None),
        ("kill", "ops", None),
        ("reload", "ops", None),
        ("refused-login", "search", "wrong password"),
        ("refused-login", "(unknown)", "no such user"),
    ]
    assert audit(site)[0]["subject"] == "billing:job" and "secret" not in site.log()


def test_a_flood_of_one_kind_of_line_is_cut_and_hides_no_other(site):
    ops, began = log_in(site, "ops"), time.monotonic()
    for number in range(500):
        assert isinstance(ops("AUTH", f"user{number}", "guess"), Error)
    ops("FLUSHALL")
    events = [entry["event"] for entry in audit(site)]
    assert events[-1] == "flush"
    assert len(events) <= 1 + 21 * (1 + time.monotonic() - began)

    def skipped():
        ops("AUTH", str(time.monotonic()), "guess")
        return any("skipped" in entry for entry in audit(site))

    wait_until(skipped, "the count of lines left out")


def test_wrong_passwords_are_slowed_on_the_http_port_too(site, shell):
    began = time.monotonic()
    for _ in range(9):
        assert status(shell, site.page, "-u billing:guess") == "401"
    assert time.monotonic() - began > 0.05 + 0.1 + 0.2 + 0.4
    assert status(shell, site.page, "-u billing:b-secret") == "200"


def test_a_scheduled_job_needs_only_the_documented_rights(servers, tmp_path):
    (tmp_path / "jobs").write_text(
        "user job on >pw ~nightly ~nightly:once-per +@lock +eval +time +hmget +hset +hdel\n"
        "user viewer on >pw %R~* +@read\n"
    )
    port = servers.leasehold(f"--users-file={tmp_path / 'jobs'}").port

    def tool_as(user, command, *words):
        url = f"redis://{user}:pw@127.0.0.1:{port}"
        return run(os.environ["LEASEHOLD_BIN"], command, "nightly", "--url", url, *words)

    outputs = [tool_as("job", "run", "--once-per=3650d", "--", "echo", "ran") for _ in range(2)]
    assert outputs == ["ran\n", ""]
    assert "succeeded" in tool_as("viewer", "show")
