"""The status page, in headless Chromium."""

import pytest
from selenium.webdriver.common.by import By

from harness import wait_until

HOUR = 3_600_000


class Page:
    def __init__(self, driver):
        self.driver = driver

    def open(self, url):
        self.driver.get("about:blank")
        self.driver.get_log("browser")
        self.driver.get(url)

    def all(self, selector, field):
        """Read in one step, because the page changes every second."""
        script = """return [...document.querySelectorAll(arguments[0])]
            .filter((node) => node.checkVisibility()).map((node) => node[arguments[1]])"""
        return self.driver.execute_script(script, selector, field)

    def text(self, selector):
        return " ".join(self.all(selector, "textContent"))

    def shows(self, selector, *texts):
        wait_until(lambda: all(t in self.text(selector) for t in texts), f"{texts} in {selector}")

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def search(self, text):
        self.find("#search input").send_keys(text)

    def complaints(self):
        return [entry["message"] for entry in self.driver.get_log("browser")]


@pytest.fixture
def page(chromium):
    return Page(chromium)


def test_an_operator_finds_a_stuck_lock_and_breaks_it_as_shown(page, start_site, shell):
    server = start_site()
    holder, waiter = server.connect(), server.connect()
    name = "it's $(due) é".encode()
    holder("CLIENT", "SETNAME", "billing-2")
    holder("SET", name, "stuck-owner", "NX", "PX", HOUR)
    holder("SET", "brief", "gone-owner", "NX", "PX", 1)
    holder("INCR", "invoice-number")
    waiter.send("LOCK.ACQUIRE", name, "next-owner", HOUR, "WAIT", HOUR)

    page.open(server.page)
    page.shows("#state", "Serving")
    page.shows("#contended", name.decode(), "billing-2")
    page.shows("#longest", name.decode())
    page.shows("#lasting", "invoice-number")
    page.shows("#history", "expired", "gone-owner")
    page.search("DUE")
    page.shows("#matches", name.decode())
    page.find("#matches a").click()
    page.shows("#holders", "stuck-owner", "billing-2")
    page.shows("#queue", "next-owner")

    shell(page.text("#break-command"), LEASEHOLD_URL=server.url)
    assert isinstance(waiter.read(), int)
    page.shows("#holders", "next-owner")
    page.shows("#lock-history", "broken", "stuck-owner")
    assert page.complaints() == []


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
    for selector in ["#lock-name", "#contended", "#longest", "#history", "#matches"]:
        page.shows(selector, markup + r"\xff\n\u{202e}")
    page.shows("#lock-history", markup)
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


def test_it_follows_the_light_or_dark_setting(page, start_site):
    page.open(start_site().page)

    def brightness(scheme):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        page.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        colour = page.find("body").value_of_css_property("background-color")
        return int(colour.split(",")[1])

    assert brightness("dark") < 64 and brightness("light") > 192
