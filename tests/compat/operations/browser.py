"""The status page, as its viewer meets it in headless Chromium."""

import os
from pathlib import Path

from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By

from harness import wait_until

WIDE, NARROW = 1280, 390


class Page:
    def __init__(self, driver):
        self.driver = driver

    def open(self, url, width=WIDE):
        self.driver.get("about:blank")
        self.driver.get_log("browser")
        self.resize(width)
        self.driver.get(url)

    def resize(self, width, height=900):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def prefer(self, scheme):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})

    def all(self, selector, field):
        """Read in one step, because the page changes every second."""
        script = """return [...document.querySelectorAll(arguments[0])]
            .filter((node) => node.checkVisibility()).map((node) => node[arguments[1]])"""
        return self.driver.execute_script(script, selector, field)

    def text(self, selector):
        return " ".join(self.all(selector, "textContent"))

    def shows(self, selector, *texts):
        try:
            wait_until(lambda: all(t in self.text(selector) for t in texts), texts)
        except AssertionError as error:
            error.add_note(f"{selector} has {self.text(selector)!r}")
            raise

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def search(self, text):
        box = self.find("#search input")
        box.clear()
        box.send_keys(text)

    def press(self, *keys):
        ActionChains(self.driver).send_keys(*keys).perform()

    def focus(self):
        """The id of what has the focus, or else its text."""
        script = "return document.activeElement.id || document.activeElement.textContent"
        return self.driver.execute_script(script)

    def complaints(self):
        return [entry["message"] for entry in self.driver.get_log("browser")]

    def check_layout(self):
        """Nothing is cut off or lies to the side of the screen."""
        script = """const edge = document.documentElement.clientWidth;
            return [...document.querySelectorAll("body *:not(svg *, thead, thead *, input)")]
                .filter((node) => node.getBoundingClientRect().right > edge
                    || (node.clientWidth && node.scrollWidth > node.clientWidth + 1))
                .map((node) => node.outerHTML.slice(0, 100))"""
        found = self.driver.execute_script(script)
        assert not found, found

    def check_accessibility(self):
        """By axe's rules for WCAG 2.2 AA, and its best practices."""
        self.driver.execute_script(Path(os.environ["NODE_PATH"], "axe-core/axe.min.js").read_text())
        script = """const rules = { "target-size": { enabled: true } };
            const { violations } = await axe.run({ rules, resultTypes: ["violations"] });
            return violations.map(({ id, nodes }) => [id, nodes[0]])"""
        found = self.driver.execute_script(script)
        assert not found, found
