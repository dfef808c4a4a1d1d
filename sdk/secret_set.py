"""Finds any number of secrets in a text, in time that depends only on the length of the text."""

from __future__ import annotations

import base64
import json
import re
import threading
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from urllib.parse import quote, quote_plus

MASK = "***"

SHORT = 5
"""A shorter secret is found only as a whole word, or it would shred every text."""

CONTEXT = 100
"""So many characters before a word decide whether it is given as a password."""

_FEW = 48  # Up to here, a search for each text is quicker than one pass in Python.
_SHORTEST_ENCODED = 6  # In bytes. Less would be met by chance in any large encoded text.
_NOT_SECRETS = frozenset({"", MASK, "true", "false", "none", "null"})
_BEFORE_A_PASSWORD = re.compile(
    r"""(?i)(?:pass(?:word|wd)?|pwd)\\?['"]?\s?[=:]\s?\\?['"]?$|://[^\s/:@]*:$"""
)

Span = tuple[int, int]


class _Index:
    """Holds texts of at least `width + stride - 1` characters, and finds them by their pieces.

    Wherever such a text stands, one of its first `stride` pieces begins at a multiple of `stride`.
    """

    def __init__(self, width: int, stride: int) -> None:
        self._width, self._stride = width, stride
        self.texts: set[str] = set()
        # For each piece, its offset in a text and that text's length. Tokens that all begin
        # alike have few lengths, so they share an entry.
        self._places: dict[str, tuple[tuple[int, int], ...]] = {}

    def add(self, text: str) -> None:
        for offset in range(self._stride):
            piece, place = text[offset : offset + self._width], (offset, len(text))
            if place not in (places := self._places.get(piece, ())):
                self._places[piece] = (*places, place)
        self.texts.add(text)

    def find(self, text: str) -> list[Span]:
        texts, places, width = self.texts, self._places, self._width
        if len(texts) <= _FEW:  # A copy, since another thread may add a text meanwhile.
            return [span for each in tuple(texts) if each in text for span in _spans(each, text)]
        return [
            (start, start + length)
            for at in range(0, len(text), self._stride)
            if text[at : at + width] in places
            for offset, length in places[text[at : at + width]]
            if 0 <= (start := at - offset) <= len(text) - length
            and text[start : start + length] in texts
        ]


def _spans(part: str, text: str) -> Iterator[Span]:
    start = -1
    while (start := text.find(part, start + 1)) >= 0:
        yield start, start + len(part)


class SecretSet:
    """Owns some secrets, each in all of the spellings that programs give it."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._secrets: set[str] = set()
        self._words: set[str] = set()
        self._indexes: dict[tuple[int, int], _Index] = {}
        self._in_order: list[str] | None = None  # The spellings. Sorted when first needed.
        self._lock = threading.RLock()
        self.added: list[tuple[str, bool]] = []  # In order, each with whether it is a word.
        self.longest = 0  # The length of the longest spelling.
        for secret in secrets:
            self.add(secret)

    def __bool__(self) -> bool:
        return bool(self._indexes)

    def __len__(self) -> int:
        return len(self._secrets) + len(self._words)

    def __contains__(self, text: str) -> bool:
        return text in self._secrets

    def add(self, secret: str) -> None:
        if secret not in self._secrets:
            for spelling in _spellings(secret):
                self._index(spelling)
            self._secrets.add(secret)
            self.added.append((secret, False))

    def add_word(self, word: str) -> None:
        """A password that is also an everyday word: found only where it is given as a password."""
        if word not in self._words:
            self._words.add(word)
            self._index(word)
            self.added.append((word, True))

    def spans(self, text: str) -> list[Span]:
        """Where the secrets are. Spans may overlap."""
        return [span for span in self.candidates(text) if self._counts(text, *span)]

    def candidates(self, text: str) -> list[Span]:
        """As `spans`, whatever stands around them."""
        return [span for index in self._indexes.values() for span in index.find(text)]

    def opening(self, text: str, first: int) -> int:
        """The first place from which more text could make a secret, or else the text's end."""
        with self._lock:
            if self._in_order is None:
                self._in_order = sorted(t for each in self._indexes.values() for t in each.texts)
            in_order = self._in_order
        for start in range(max(first, len(text) - self.longest), len(text)):
            place = bisect_right(in_order, rest := text[start:])
            if place < len(in_order) and in_order[place].startswith(rest):
                return start
        return len(text)

    def found_in(self, text: str) -> set[str]:
        """The secrets, as they are spelled there."""
        found = {text[start:end] for start, end in self.spans(text)}
        return {each for each in found if not self.is_word(each)}

    def is_word(self, text: str) -> bool:
        return text in self._words and text not in self._secrets

    def _counts(self, text: str, start: int, end: int) -> bool:
        is_word = self.is_word(text[start:end])
        if is_word and not _BEFORE_A_PASSWORD.search(text, max(start - CONTEXT, 0), start):
            return False
        if is_word or end - start < SHORT:
            return not (text[start - 1 : start].isalnum() or text[end : end + 1].isalnum())
        return True

    def _index(self, text: str) -> None:
        shape = (8, 8) if len(text) >= 15 else (SHORT, 1) if len(text) >= SHORT else (1, 1)
        with self._lock:
            self.longest = max(self.longest, len(text))
            if shape not in self._indexes:  # Replaced, since another thread may be reading it.
                self._indexes = self._indexes | {shape: _Index(*shape)}
            self._indexes[shape].add(text)
            self._in_order = None


def _spellings(secret: str) -> set[str]:
    """Logs are masked line by line, and a value may be escaped twice, as JSON in a `repr` is."""
    if secret.strip().lower() in _NOT_SECRETS:
        return set()
    if secret.isascii() and secret.isalnum():
        return {secret, *_in_base64(secret)}
    lines = [line.strip() for line in secret.splitlines() if len(line.strip()) >= SHORT]
    once = _escaped(secret)
    return once.union(lines, [secret.strip()], _in_base64(secret), *map(_escaped, once))


def _in_base64(secret: str) -> Iterator[str]:
    """Alone, and at each of three offsets in a longer text, as after the name in Basic auth."""
    raw = secret.encode("utf-8", "surrogatepass")
    for offset in range(3) if len(raw) >= _SHORTEST_ENCODED else ():
        whole = base64.b64encode(bytes(offset) + raw).decode()
        # The characters at each end also hold bits of what stands beside the secret.
        inner = whole[(8 * offset + 5) // 6 : 8 * (offset + len(raw)) // 6]
        for text in (inner,) if offset else (inner, whole):
            yield from (text, text.replace("+", "-").replace("/", "_"))


def _escaped(text: str) -> set[str]:
    raw = text.encode("utf-8", "surrogatepass")
    return {
        *(text, repr(text)[1:-1], repr(text + '"')[1:-2], repr(raw)[2:-1]),
        *(json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]),
        *(quote(raw), quote(raw, safe=""), quote_plus(raw)),
        *(text.replace("'", "'\\''"), text.replace("'", "'\"'\"'"), text.replace("'", "''")),
    }
