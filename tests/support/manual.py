"""The code blocks of the manual's pages, for the tests that follow a tutorial."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), re.M | re.S)


def commands(page):
    return "".join(blocks(page, "sh")).splitlines()
