"""docs/recipes.md stays in step with the programs."""

import re
import textwrap

from harness import REPOSITORY

DOCS = REPOSITORY / "docs"
PAGE = (DOCS / "recipes.md").read_text()


def test_quoted_code_is_in_its_file():
    blocks = re.findall(r"^```(\w+)(?: file=(\S+))?\n(.*?)^```$", PAGE, re.MULTILINE | re.DOTALL)
    quotes = [(file, code) for language, file, code in blocks if file or language != "sh"]
    assert quotes
    for file, code in quotes:
        assert file, f"this block names no file:\n{code}"
        source = (DOCS / file).read_text()
        indented = (textwrap.indent(code, " " * width) for width in range(0, 13, 2))
        assert any(text in source for text in indented), f"{file} does not contain:\n{code}"


def test_every_program_is_linked():
    programs = {file.name for file in (DOCS / "recipes").iterdir() if file.is_file()}
    assert set(re.findall(r"\]\(recipes/(.+?)\)", PAGE)) == programs
