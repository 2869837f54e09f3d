"""The docs, so that tests run the commands that readers are given."""

import re

from harness import REPOSITORY


def page(name):
    return (REPOSITORY / "docs" / name).read_text()


def block(name, containing):
    """The one code block of a page that has this text."""
    blocks = re.findall(r"^ *```\w+\n(.*?)^ *```", page(name), re.DOTALL | re.MULTILINE)
    (found,) = [text for text in blocks if containing in text]
    return found
