"""The settings of Airflow 2.7 to 3.4, with their defaults and their former names.

`python -m tests.surface.options` writes `options.txt`. A line is one of:

    section key = ["default"]       or ["in Airflow 2", "in Airflow 3"]
    section key > section key       the first was renamed to the second
"""

from __future__ import annotations

import functools
import json
import os

Option = tuple[str, str]
"""A section and a key, in lower case."""

_OLD_SECTIONS = {"kubernetes": "kubernetes_executor"}


@functools.cache
def _lines(sign: str) -> dict[Option, str]:
    with open(os.path.join(os.path.dirname(__file__), "options.txt"), encoding="utf-8") as file:
        rows = (line.rstrip().split(" ", 3) for line in file)
        return {(section, key): rest for section, key, mark, rest in rows if mark == sign}


def section_names(section: str) -> list[str]:
    """The present one first."""
    section = _OLD_SECTIONS.get(section, section)
    return [section, *(old for old, new in _OLD_SECTIONS.items() if new == section)]


@functools.lru_cache(maxsize=1024)
def spellings(section: str, key: str) -> tuple[Option, ...]:
    """Every name that the option has had, the newest first."""
    renamed, section = _lines(">"), section_names(section)[0]
    while new := renamed.get((section, key)):
        section, key = new.split()
    found = [(section, key)]
    for option in found:
        found += [old for old, new in renamed.items() if new == " ".join(option)]
    return tuple((name, key) for section, key in found for name in section_names(section))


def default(section: str, key: str, version: int | None) -> str | None:
    """That of the version, or of the other one if only that has the option."""
    for option in ((section, key), *spellings(section, key)):
        if text := _lines("=").get(option):
            values: list[str] = json.loads(text)
            return values[0 if version == 2 else -1]
    return None


def with_defaults() -> list[Option]:
    return list(_lines("="))
