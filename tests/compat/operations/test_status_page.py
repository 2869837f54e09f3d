"""The status page, in headless Chromium."""

import re
import signal
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from selenium.webdriver import Keys

from harness import wait_until

from .browser import NARROW, WIDE, Page
from .manual import block

HOUR = 3_600_000
NAME = "billing:close-month:eu-west"


def link(server, name, db=0):
    return f"{server.page}#db={db}&id={name.hex()}"


def logged_in(url, login):
    return url.replace("//", f"//{login}@", 1)


def queue(server, name, owner="next-owner", db=0):
    waiter = server.connect()
    waiter("SELECT", db)
    waiter.send("LOCK.ACQUIRE", name, owner, HOUR, "WAIT", HOUR)
    return waiter


@pytest.fixture
def page(chromium):
    return Page(chromium)


def test_an_operator_finds_a_stuck_lock_and_breaks_it_as_shown(page, start_site, shell):
    server = start_site()
    holder, name = server.connect(), "it's $(due) é"
    for number in range(12):
        holder("SET", f"healthy:{number}", "owner", "PX", HOUR)
    holder("CLIENT", "SETNAME", "billing-2")
    holder("SET", "brief", "gone-owner", "NX", "PX", 1)
    holder("INCR", "invoice-number")
    holder("SELECT", 3)
    holder("SET", name, "stuck-owner", "NX", "PX", HOUR)
    waiter = queue(server, name, db=3)

    page.open(server.page)
    page.shows("#state", "Serving")
    page.shows("#blocked", name, "billing-2", "1 waiter")
    page.shows("#contended", name, "billing-2")
    page.shows("#longest", "healthy:0")
    page.shows("#lasting", "invoice-number")
    page.shows("#expiries", "brief", "gone-owner")
    page.search("DUE")
    page.shows("#matches", name, "billing-2")
    page.find("#blocked a").click()
    page.shows("#holders", "stuck-owner", "billing-2")
    page.shows("#queue", "next-owner")
    assert page.driver.title == f"{name} · {server.page.split('/')[2]} · Leasehold"

    command = page.text("#break-command")
    assert f"--url {server.url}/3 " in command and "é" in command
    shell(command)
    assert isinstance(waiter.read(), int)
    page.shows("#holders", "next-owner")
    page.shows("#lock-breaks", "broken", "stuck-owner")
    page.shows("#matches", "next-owner")
    page.shows("#blocked", "No holder is keeping anybody out")
    # A command for the new holder must be asked for.
    page.shows("#remedy", "The lease of stuck-owner has ended")
    assert page.text("#command") == ""
    assert page.complaints() == []


def test_a_tied_lease_leads_to_its_session(page, start_site):
    server = start_site()
    holder = server.connect()
    token = holder("LOCK.ACQUIRE", "web-1", "process", HOUR)
    holder("LOCK.ACQUIRE", "job", "worker", HOUR, "SESSION", "web-1", token)
    page.open(link(server, b"job"))
    page.shows("#holders", "tied to web-1")
    page.find("#holders a").click()
    page.shows("#lock-summary", "the session of 1 lease")


def test_a_deadlock_is_shown_while_it_lasts(page, start_site):
    server = start_site()
    call = server.connect()
    token = call("LOCK.ACQUIRE", "x", "<b>ann", HOUR)
    call("LOCK.ACQUIRE", "y", "bob", HOUR)
    waiters = [queue(server, "y", "<b>ann"), queue(server, "x", "bob")]
    page.open(server.page)
    page.shows("#deadlocks", "<b>ann", "bob", str(token))
    call("LOCK.BREAK", "x", token)
    assert waiters[1].read() > token
    wait_until(lambda: not page.find("#deadlocks").is_displayed(), "the section to go")
    assert page.complaints() == []


def test_polled_names_are_listed_and_exempt_ones_apart(page, start_site):
    server = start_site("--blocked-exempt", "leader:*")
    call, names = server.connect(), [r"App\Jobs\SendMail", "leader:cron"]
    page.open(server.page)

    def is_listed():
        for name in names:
            call("SET", name, "owner", "NX")
        return [page.text("#blocked a"), page.text("#exempt a")] == names

    wait_until(is_listed, "both lists")
    page.shows("#blocked", "polled", "never")
    page.search(page.text("#blocked a"))
    page.shows("#matches", names[0])

    call("SET", "lock:asleep", "owner")
    server.connect().send("BLPOP", "lock-signal:asleep", 0)
    page.shows("#blocked", "lock:asleep", "waiting for a signal")


def test_the_command_passes_on_any_name(page, start_site, shell):
    server = start_site()
    call = server.connect()
    names = [
        b"--json",
        rb"App\Jobs !x *",
        "锁 \ufeff\u202e".encode(),
        b"a\n\xff'1",
        b"\xef\xbb\xbfa",
    ]
    page.open(server.page)
    for name in names:
        token = call("LOCK.ACQUIRE", name, "owner", HOUR)
        page.driver.get(link(server, name))
        page.shows("#break-command", str(token))
        shell(page.text("#break-command"))
        assert call("EXISTS", name) == 0
    call("SET", b"a\0b", "owner")
    page.driver.get(link(server, b"a\0b"))
    page.shows("#remedy", "zero byte")
    assert page.text("#command") == ""


def test_the_command_has_the_advertised_address_and_asks_for_a_certificate(page, start_site):
    page.open(start_site().page)
    script = """const { breakCommand, needs } = await import("/command.js");
        const dialling = { address: "[fd00::1]:7000", may_break: true, needs_certificate: true };
        return [breakCommand({ db: 0, id: "61" }, 7, dialling), needs(dialling)]"""
    command, needs = page.driver.execute_script(script)
    assert command == "leasehold break --url 'redis://[fd00::1]:7000' a 7"
    assert "LEASEHOLD_CLIENT_TLS_CERT" in needs


def test_the_command_breaks_the_chosen_one_of_a_thousand_holders(page, start_site, shell):
    server = start_site("--durability", "memory")
    call = server.connect()
    tokens = [call("LOCK.ACQUIRE", NAME, f"reader-{n}", HOUR, "SHARED") for n in range(1000)]
    page.open(link(server, NAME.encode()), NARROW)
    page.shows("#lock-summary", "1,000 holders (the first 100 are shown)")
    page.shows("#break-command", str(tokens[0]))
    page.check_layout()
    page.find(f"#holders button[value='{tokens[70]}']").click()
    page.shows("#remedy", "If reader-70 is dead")
    assert page.focus() == "copy"
    shell(page.text("#break-command"))
    page.shows("#lock-summary", "999 holders")
    assert call("LOCK.CHECK", NAME, "reader-70") is None
    page.resize(WIDE)
    page.check_layout()
    page.check_accessibility()


def test_with_tls_and_users_the_command_says_what_it_needs(page, start_site, shell, tmp_path):
    shell(block("operations.md", "openssl req"))
    users = tmp_path / "users"
    users.write_text("user ops on >sesame ~* +@all\nuser guest on >open ~* +@read +@connection\n")
    files = ["--tls-cert", tmp_path / "server.pem", "--tls-key", tmp_path / "server.key"]
    server = start_site(*files, "--users-file", users)
    cli = f"redis-cli --tls --cacert ca.pem -p {server.port} --user ops"
    shell(f"{cli} SET job me", REDISCLI_AUTH="sesame")
    # The browser does not know the manual's authority.
    page.driver.execute_cdp_cmd("Security.setIgnoreCertificateErrors", {"ignore": True})

    page.open(logged_in(link(server, b"job"), "ops:sesame"))
    page.shows("#remedy-needs", "LEASEHOLD_PASSWORD", "LEASEHOLD_CLIENT_TLS_CA")
    command = page.text("#break-command")
    assert "sesame" not in command + page.driver.title
    shell(command, LEASEHOLD_PASSWORD="sesame", LEASEHOLD_CLIENT_TLS_CA="ca.pem")
    page.shows("#lock-breaks", "broken", " as ops")

    shell(f"{cli} SET job me", REDISCLI_AUTH="sesame")
    page.open(logged_in(link(server, b"job").replace("127.0.0.1", "localhost"), "guest:open"))
    page.shows("#remedy-needs", "Your user may not break leases")
    assert "--user" not in page.text("#break-command")


def test_the_keyboard_opens_copies_and_closes_and_keeps_its_place(page, start_site):
    server = start_site()
    call = server.connect()
    for name in ["older", "job"]:
        call("SET", name, "owner", "PX", HOUR)
    page.open(server.page)
    page.shows("#longest", "older", "job")
    page.press(*[Keys.TAB] * 4)
    assert page.focus() == "older"
    page.press(Keys.TAB)
    call("DEL", "older")
    wait_until(lambda: "older" not in page.text("#longest"), "the row to move up")
    assert page.focus() == "job"

    page.press(Keys.ENTER)
    page.shows("#break-command", "job")
    assert page.focus() == "lock"
    page.press(Keys.TAB, Keys.TAB, Keys.ENTER)
    page.shows("#copied", "Copied")
    command = page.text("#break-command")
    page.press(Keys.ESCAPE)
    wait_until(lambda: page.focus() == "job", "the focus to come back")
    assert page.text("#lock") == ""
    page.search(Keys.CONTROL + "v")
    assert page.all("#search input", "value") == [command]


@pytest.mark.parametrize(
    ("width", "scheme"), [(WIDE, "light"), (NARROW, "light"), (NARROW, "dark")]
)
def test_all_of_it_is_in_view_and_accessible(page, start_site, width, scheme, tmp_path):
    server = start_site()
    call = server.connect()
    call("CLIENT", "SETNAME", "billing-worker-7f9c6d5b8-x2x4q")
    call("SET", "flushed", "owner")
    call("FLUSHDB")
    call("LOCK.BREAK", NAME, call("LOCK.ACQUIRE", NAME, "a" * 32, HOUR), "REASON", "host is gone")
    call("SET", NAME, "b" * 32, "PX", 1)
    wait_until(lambda: call("SET", NAME, "c" * 32, "NX", "PX", HOUR), "the expiry")
    call("SET", "billing:" + "long" * 100, "d" * 400)
    queue(server, NAME)
    page.prefer(scheme)
    page.open(link(server, NAME.encode()), width)
    page.search("billing")
    for table in ["matches", "blocked", "contended", "longest", "breaks", "expiries"]:
        page.shows(f"#{table}", NAME)
    page.shows("#lock-expiries", "b" * 32)
    page.check_layout()
    page.check_accessibility()
    assert min(page.find("#close").size.values()) >= 44
    assert page.find("#matches a").rect["y"] < 400
    page.resize(width, page.find("body").size["height"])
    page.driver.save_screenshot(tmp_path / "page.png")


def test_expiries_push_out_no_break_and_the_page_says_how_far_back_they_go(page, start_site):
    server = start_site("--durability", "memory")
    call = server.connect()
    call("LOCK.BREAK", "job", call("LOCK.ACQUIRE", "job", "stuck-owner", HOUR))
    call("MSET", "a", 1, "b", 2)
    call("FLUSHDB")
    for number in range(1001):
        call("SET", f"rate:{number}", 1, "PX", 1)
    page.open(link(server, b"job"))
    for prefix in ["#", "#lock-"]:
        page.shows(f"{prefix}expiries-reach", "kept for only the last")
        page.shows(f"{prefix}breaks-reach", "kept since the server started")
        page.shows(f"{prefix}breaks", "stuck-owner", "flushed", "2 leases")


def test_a_link_that_is_cut_short_says_so_and_leads_on(page, start_site):
    server = start_site()
    server.connect()("SET", NAME, "owner")
    whole = link(server, NAME.encode())
    for url in [whole[:-5], whole[:-6]]:
        page.open(url)
        page.shows("#lock-problem", "cut short")
        page.find("#lock-search").click()
        page.shows("#matches", NAME)
    page.open(whole.split("&")[0])
    page.shows("#lock-problem", "cut short")


def test_the_plots_follow_grants_and_waiters(page, start_site):
    server = start_site()
    call = server.connect()
    page.open(server.page)
    page.shows("#levels .legend", "waiters 0")
    call("SET", "job", "first", "NX")
    server.connect().send("LOCK.ACQUIRE", "job", "second", HOUR, "WAIT", HOUR)
    page.shows("#levels .legend", "waiters 1")

    def heights(plot):
        script = "return [...document.querySelector(arguments[0]).points].map((point) => point.y)"
        return set(page.driver.execute_script(script, f"{plot} polyline"))

    wait_until(lambda: len(heights("#rates")) > 1 < len(heights("#levels")), "both lines to move")


def test_an_outage_is_a_gap_in_the_plots(page, start_site):
    server = start_site()
    page.open(server.page)

    def lines():
        script = """return [...document.querySelectorAll("#rates polyline.accent")]
            .map((line) => [...line.points].map(({ x, y }) => [x, y]))"""
        return page.driver.execute_script(script)

    wait_until(lines, "a line")
    page.find("#pause").click()
    server.restart()
    call = server.connect()
    for number in range(100):
        call("SET", number, "unseen")
    page.find("#pause").click()
    wait_until(lambda: len(lines()) == 2, "a second line")
    server.kill()
    page.shows("#rates .legend", "grants \N{EN DASH}")
    server.start()
    wait_until(lambda: len(lines()) >= 3, "a third line")
    drawn = lines()
    assert len({y for line in drawn for _, y in line}) == 1
    assert drawn[1][-1][0] < drawn[2][0][0]


def test_a_paused_page_says_since_when(page, start_site):
    server = start_site()
    page.open(server.page)
    page.shows("#state", "Serving")
    page.find("#pause").click()
    server.kill()
    assert re.fullmatch(r"Paused at \d\d:\d\d:\d\d", page.text("#state"))
    assert page.all("#state.good", "id") == []
    page.find("#pause").click()
    page.shows("#state", "No answer")


def test_a_wrong_password_and_a_changed_one_are_told_apart_from_none(page, start_site, tmp_path):
    file = tmp_path / "password"
    file.write_text("sesame")
    server = start_site("--password-file", file)
    for headers, words in [({}, "give the server's"), ({"Authorization": "Bearer x"}, "is wrong")]:
        with pytest.raises(HTTPError) as refusal:
            urlopen(Request(server.page, headers=headers))
        assert words in refusal.value.read().decode()

    page.open(logged_in(server.page, "anyone:sesame"))
    page.shows("#state", "Serving")
    file.write_text("another")
    server.process.send_signal(signal.SIGHUP)
    page.shows("#state", "Logged out")
    page.shows("#notice", "no longer accepts your password")
    page.open(logged_in(server.page, "anyone:another"))
    page.shows("#state", "Serving")


def test_what_clients_chose_stays_text(page, start_site):
    server = start_site()
    call = server.connect()
    markup = "<img/src=icon.svg><b>bold</b>"
    name = markup.encode() + b"\xff\n" + "\u202e".encode()
    call("CLIENT", "SETNAME", markup)
    token = call("LOCK.ACQUIRE", name, markup, HOUR)
    call("LOCK.BREAK", name, token, "REASON", markup)
    call("LOCK.ACQUIRE", name, markup, HOUR)
    call("SET", name, "other", "NX")

    page.open(f"{server.page}#db=0&id={name.hex()}")
    page.search("<img")
    for selector in ["#lock-name", "#contended", "#longest", "#breaks", "#matches"]:
        page.shows(selector, markup + r"\xff\n\u{202e}")
    page.shows("#lock-breaks", markup)
    assert page.all("main img", "src") == []
    assert page.complaints() == []


def test_it_works_behind_the_password_and_loads_nothing_from_elsewhere(page, start_site):
    server = start_site("--password", "sesame")
    page.open(server.page.replace("//", "//anyone:sesame@"))
    page.shows("#longest", "No lease is held")
    loaded = page.driver.execute_script(
        "return performance.getEntriesByType('resource').map((entry) => new URL(entry.name).origin)"
    )
    assert set(loaded) == {server.page.rstrip("/")}


def test_it_says_when_the_server_waits_or_is_gone_and_recovers(page, start_site):
    server = start_site("--durability", "memory", "--start-wait", "1h")
    page.open(server.page)
    page.shows("#notice", "Not ready", "--start-wait")
    assert page.text("#locks") == ""
    server.kill()
    page.shows("#state", "No answer")
    server.flags[-1] = "0"
    server.start()
    page.shows("#state", "Serving")
    assert page.text("#notice") == ""

    server.connect()("SET", "job", "owner", "PX", HOUR)
    page.open(link(server, b"job"))
    page.search("job")
    page.shows("#matches", "job")
    page.shows("#longest", "job")
    server.kill()
    for place in ["#notice", "#found-count", "#lock-problem", "#longest"]:
        page.shows(place, "the server cannot be reached")
    page.shows("#notice", "has been current since")
    assert "fetch" not in page.text("body")
    page.check_accessibility()


def test_it_follows_the_light_or_dark_setting(page, start_site):
    page.open(start_site().page)

    def brightness(scheme):
        page.prefer(scheme)
        colour = page.find("body").value_of_css_property("background-color")
        return int(colour.split(",")[1])

    assert brightness("dark") < 64 and brightness("light") > 192
