"""Airflow's four output formats, in which every value is text, and its questions."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from runtime.cli import output
from runtime.errors import OperationError
from runtime.operations.as_airflow.values import Json

PIPED_WIDTH = 200
_NUMBER = re.compile(r"-?\d+")


def print_rows(rows: Sequence[Json], form: str) -> None:
    texts = [{name: _as_text(value, form) for name, value in row.items()} for row in rows]
    if form == "json":
        output.say(json.dumps(texts))
    elif form == "yaml":
        import yaml

        output.say(yaml.safe_dump(texts))
    elif not texts:
        output.say("No data found")
    else:
        (_print_table if form == "table" else _print_plain)(texts)


def iso(moment: datetime | None) -> str:
    return moment.isoformat() if moment else ""


def is_agreed(question: str, yes: bool, words: Sequence[str] = ("y", "yes")) -> bool:
    """Airflow takes a no for a success. With nobody to answer, the command must not seem done."""
    if yes:
        return True
    output.say(question)
    if not (answer := sys.stdin.readline() if sys.stdin else ""):
        raise OperationError("Nothing was changed, as nobody answered. Pass --yes.")
    return answer.strip().lower() in words


def _as_text(value: Any, form: str) -> Any:
    if isinstance(value, list | tuple):
        items = [_as_text(each, form) for each in value]
        return ",".join(map(str, items)) if form == "table" else items
    if isinstance(value, dict) and form != "table":
        return {name: _as_text(each, form) for name, each in value.items()}
    return None if value is None else str(value)


def _print_table(rows: list[Json]) -> None:
    from rich.box import ASCII_DOUBLE_HEAD
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(*rows[0], box=ASCII_DOUBLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(output.plain(str(value))) for value in row.values()))
    table.caption = " "  # Airflow's tables end with a blank line.
    stream = output.stdout()
    Console(file=stream, width=None if stream.isatty() else PIPED_WIDTH).print(table)


def _print_plain(rows: list[Json]) -> None:
    columns = []
    for name in rows[0]:
        cells = ["" if row[name] is None else str(row[name]).strip() for row in rows]
        width = max(len(name) + 2, *map(len, cells))
        is_number = any(cells) and all(map(_NUMBER.fullmatch, filter(None, cells)))
        columns.append([(str.rjust if is_number else str.ljust)(c, width) for c in (name, *cells)])
    output.say("\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True)))
