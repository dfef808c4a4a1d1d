"""Writes to the terminal: messages, tables and JSON. No text gets there as a control sequence."""

from __future__ import annotations

import json
import os
import sys
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, TextIO

LONGEST_CELL = 100

_COLOURS = {
    **dict.fromkeys(("success", "active"), 32),
    **dict.fromkeys(("failed", "upstream_failed"), 31),
    **dict.fromkeys(("up_for_retry", "cancelled", "paused"), 33),
    **dict.fromkeys(("running", "deferred", "up_for_reschedule"), 36),
}
_JOINERS = "\u200c\u200d"  # Parts of words and of emoji.
_reserved: list[TextIO] = []


def stdout() -> TextIO:
    return _reserved[0] if _reserved else sys.stdout


def reserve_stdout() -> None:
    """Keep standard output for this module. What users' code writes there goes to stderr."""
    if not _reserved:
        sys.stdout.flush()
        _reserved.append(os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding))
        os.dup2(2, 1)


def plain(text: str, keep: str = "\n\t") -> str:
    """The text with each character that could steer a terminal written as its escape."""
    if text.isprintable():
        return text
    lines = text.replace("\r\n", "\n").split("\n") if "\n" in keep else [text]
    return "\n".join(
        line if line.isprintable() else "".join(_visible(c, keep) for c in line) for line in lines
    )


def _visible(character: str, keep: str) -> str:
    is_safe = character.isprintable() or unicodedata.category(character) == "Zs"
    return character if is_safe or character in keep + _JOINERS else ascii(character)[1:-1]


def write(stream: TextIO, text: str) -> None:
    """Write text that is safe already."""
    encoding = stream.encoding or "utf-8"
    stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
    stream.flush()


def say(text: str = "", end: str = "\n") -> None:
    """Write a result, to standard output."""
    write(stdout(), plain(text) + end)


def note(text: str) -> None:
    """Write a remark, to standard error."""
    write(sys.stderr, plain(text) + "\n")


def to_json(value: Any, indent: int | None = None) -> str:
    import msgspec

    data = msgspec.to_builtins(value, builtin_types=[datetime])
    return json.dumps(data, indent=indent, default=datetime.isoformat)


def print_json(value: Any) -> None:
    write(stdout(), to_json(value, 2 if stdout().isatty() else None) + "\n")


def coloured(text: str, stream: TextIO) -> str:
    """A state in its colour, if the stream is a terminal that wants colours."""
    colour = _COLOURS.get(text.strip())
    if colour and stream.isatty() and not os.environ.get("NO_COLOR"):
        return f"\x1b[{colour}m{text}\x1b[0m"
    return text


def cell(value: Any, longest: int | None = None) -> str:
    """A value on one line."""
    match value:
        case None | "" | []:
            text = "-"
        case bool():
            text = "yes" if value else "no"
        case datetime():
            text = f"{value.astimezone(UTC):%Y-%m-%d %H:%M:%S}Z"
        case timedelta():
            text = _duration(value.total_seconds())
        case list() | tuple():
            text = ", ".join(map(str, value))
        case dict():
            text = json.dumps(value, ensure_ascii=False)
        case _:
            text = str(value)
    return plain(text if longest is None else shortened(text, longest), keep="")


def shortened(text: str, longest: int = LONGEST_CELL) -> str:
    return text if len(text) <= longest else text[: longest - 3] + "..."


def _duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 60:
        return f"{seconds:.1f} s"
    return str(timedelta(seconds=round(seconds)))


def elapsed(started_at: datetime | None, ended_at: datetime | None) -> timedelta | None:
    return ended_at - started_at if started_at and ended_at else None


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in sorted(counts.items()) if count)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Only the last column is ever shortened, so that ids can be copied."""
    stream, last = stdout(), len(headings) - 1
    lines = [[heading.upper() for heading in headings]]
    lines += [[*map(cell, row[:last]), cell(row[last], LONGEST_CELL)] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        for place in range(last):
            line[place] += " " * (widths[place] - _width(line[place]))
        if "state" in headings:
            line[headings.index("state")] = coloured(line[headings.index("state")], stream)
    write(stream, "".join("  ".join(line) + "\n" for line in lines))


def print_fields(fields: Mapping[str, Any]) -> None:
    """One thing's attributes, without those that it lacks."""
    shown = {name: value for name, value in fields.items() if value not in (None, "", [], {})}
    width = max(map(len, shown), default=0)
    for name, value in shown.items():
        write(stdout(), f"{name:{width}}  {coloured(cell(value), stdout())}\n")


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    letters = (c for c in text if not unicodedata.combining(c) and c not in _JOINERS)
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in letters)
