"""Reads what the user hands over: files, JSON arguments, and the answer to a question."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from runtime.cli import output
from runtime.errors import InvalidInput, OperationError

STDIN = "-"


def read_text(name: str | Path) -> str:
    """A file's text, or for `-` that of standard input."""
    is_stdin = str(name) == STDIN
    try:
        with open(0 if is_stdin else name, encoding="utf-8-sig", closefd=not is_stdin) as file:
            return file.read()
    except OSError as error:
        raise InvalidInput(f"{name} cannot be read: {error.strerror}.") from None
    except UnicodeError:
        raise InvalidInput(f"{name} is not UTF-8 text. Save it as UTF-8.") from None


def parse_json(what: str, text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=partial(unique_keys, what))
    except InvalidInput:
        raise
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{what} is not valid JSON: {error}.") from None


def unique_keys(what: str, pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for key, value in pairs:
        if key in entries and entries[key] != value:
            raise InvalidInput(f"{what} gives {key!r} two values. Remove one.")
        entries[key] = value
    return entries


def json_argument(flag: str, text: str) -> Any:
    """JSON given in place, or as @FILE."""
    if text.startswith("@"):
        return parse_json(text[1:], read_text(text[1:]))
    try:
        return parse_json(flag, text)
    except InvalidInput as error:
        raise InvalidInput(f"""{error} Write it as '{{"day": "mon"}}', or as @FILE.""") from None


def object_argument(flag: str, text: str | None) -> dict[str, Any]:
    value = {} if text is None else json_argument(flag, text)
    if not isinstance(value, dict):
        raise InvalidInput(f"""{flag} must be a JSON object, such as '{{"day": "mon"}}'.""")
    return value


def trigger_arguments(conf: str | None, run_id: str | None, date: str | None) -> dict[str, Any]:
    """The keyword arguments of `trigger`, from the flags of the same names."""
    arguments: dict[str, Any] = {"conf": object_argument("--conf", conf), "run_id": run_id}
    if date is not None:
        arguments["logical_date"] = None if date.strip().lower() == "none" else date
    return arguments


def confirm(question: str, yes: bool) -> None:
    """Raise unless the user agrees."""
    if yes:
        return
    output.write(sys.stderr, f"{output.plain(question)} [y/N] ")
    answer = sys.stdin.readline() if sys.stdin else ""
    if not answer.endswith("\n"):
        output.note("")
    if answer.strip().lower() not in ("y", "yes"):
        raise OperationError("Nothing was changed. Answer y, or pass --yes.")
