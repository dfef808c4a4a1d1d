"""How a search compares text, and what a block of logs keeps so that most searches can skip it.

A block keeps its distinct words, and the distinct shapes of its lines: each line without the
characters that numbers and ids are made of. Both are far smaller than the text. A line that has the
sought text has its words and its shape too, so a block that lacks either cannot have the line.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from runtime.stores.queries.log_blocks import Piece
from runtime.stores.tables.log_index import LogBlockRow

MOST_WORDS = 8
"""Of a sought text, the longest so many are looked for in blocks."""

_COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_ESCAPE = 0x1B  # As a number, which `in` finds much sooner than bytes.
_SPACED = bytes(byte if byte > 127 or chr(byte).isalnum() else 32 for byte in range(256))
_VARYING = b"0123456789abcdef\0"


def plain(text: str) -> str:
    """As a terminal or the pages show it, without colour codes."""
    return _COLOURS.sub("", text) if "\x1b" in text else text


def folded(data: bytes) -> bytes:
    """UTF-8 in the form in which it is compared."""
    if data.isascii() and _ESCAPE not in data:
        return data.lower()
    return plain(data.decode(errors="replace")).casefold().encode()


def worth_reading(sought: bytes, texts: Iterable[tuple[int, bytes]]) -> list[int]:
    """The positions of the pieces that hold the folded text, or whose last line goes on."""
    has_case = not sought.isascii() or sought.islower()
    return [
        position
        for position, text in texts
        if (folded(text) if has_case or _ESCAPE in text else text).find(sought) >= 0
        or not text.endswith(b"\n")
    ]


def summary(low: int, high: int, pieces: Sequence[Piece]) -> LogBlockRow:
    dags = "\n".join(["", *{piece.dag_id for piece in pieces}, ""])
    if not all(
        piece.text.endswith(b"\n") for piece in pieces
    ):  # That line may go on with anything.
        return LogBlockRow(high, low, True, dags, None, None)
    texts = [folded(piece.text) for piece in pieces]
    words, lines = set[bytes](), set[bytes]()
    for text in texts:
        words.update(text.translate(_SPACED).split())
        lines.update(text.translate(None, _VARYING).split(b"\n"))
    shapes = b"\n".join(lines)
    is_small = len(shapes) <= max(sum(map(len, texts)) // 8, 4096)
    listed = b" ".join([b"", *words, b""]).decode()
    return LogBlockRow(high, low, True, dags, shapes.decode() if is_small else None, listed)


def wanted_of_blocks(sought: bytes, dag_id: str | None) -> list[tuple[str, str]]:
    """Columns of a block, each with a text that it must hold. The cheapest come first."""
    # The text may begin and end in the middle of a word. Its other words are whole.
    spaced = sought.translate(_SPACED).decode()
    words = {spaced[max(at.start() - 1, 0) : at.end() + 1] for at in re.finditer("[^ ]+", spaced)}
    wanted = [("dags", f"\n{dag_id}\n")] if dag_id else []
    if shape := sought.translate(None, _VARYING).decode():
        wanted.append(("shapes", shape))
    longest = sorted(words, key=lambda word: (-len(word), word))[:MOST_WORDS]
    return wanted + [("words", word) for word in longest]
