"""Decides whether a field that we rendered is the one that Airflow stored.

Airflow stores JSON, or else a value's text. It masks secrets, and cuts long values short.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from datetime import date
from typing import Any

from runtime.sdk.masking import mask, mask_value

TRUNCATED = "Truncated. You can change this behaviour in [core]max_templated_field_length. "
MASK = "***"
ADDRESS = re.compile(r" at 0x[0-9a-f]+")
DESCRIBED = re.compile(r"<(callable|function|bound method|class) .*>|<.* object.*>", re.DOTALL)


def is_same(ours: Any, theirs: Any) -> bool:
    if theirs == MASK:
        return True
    if ours is ...:  # An argument that was left out, where None would mean something.
        return theirs is None or "NOTSET" in str(theirs) or "ArgNotSet" in str(theirs)
    if isinstance(theirs, dict) and isinstance(ours, Mapping):
        named = {_key(key): value for key, value in ours.items()}
        pairs = ((named[key], theirs[key]) for key in theirs)
        return named.keys() == theirs.keys() and all(is_same(*pair) for pair in pairs)
    if isinstance(theirs, list) and isinstance(ours, set | frozenset):
        return sorted(map(str, ours)) == sorted(map(str, theirs))
    if isinstance(theirs, list) and isinstance(ours, list | tuple):
        return len(ours) == len(theirs) and all(map(is_same, ours, theirs))
    if not isinstance(theirs, str):
        # Versions differ in whether an argument that was left out is None or empty.
        return _is_plain(ours) and (ours == theirs or not (ours or theirs))
    if theirs.startswith(TRUNCATED):
        return any(_matches(text, start, whole=False) for text, start in _beginnings(ours, theirs))
    if not isinstance(ours, str) and DESCRIBED.fullmatch(theirs):
        return not _is_plain(ours)  # Airflow has only its name.
    return any(_matches(text, theirs, whole=True) for text in _texts(ours))


def can_compare(ours: Any) -> bool:
    """Whether its text says what it holds. That of a lazy list or of a client does not."""
    if isinstance(ours, Mapping):
        return all(map(can_compare, ours.values()))
    if isinstance(ours, list | tuple | set | frozenset):
        return all(map(can_compare, ours))
    is_ours = type(ours).__module__.startswith("runtime.")  # Airflow's class prints otherwise.
    return not (is_ours or hasattr(ours, "serialize") or hasattr(ours, "to_dict"))


def shown(value: Any) -> str:
    if isinstance(value, str):
        return mask(value)
    return mask(json.dumps(mask_value(_as_json(value)), ensure_ascii=False, indent=1))


def _is_plain(value: Any) -> bool:
    return value is None or isinstance(value, str | int | float | list | tuple | dict)


def _key(key: Any) -> str:
    return json.dumps(key) if key is None or isinstance(key, bool) else str(key)


def _as_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(sorted(((_key(k), _as_json(v)) for k, v in value.items()), key=lambda p: p[0]))
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    return value if _is_plain(value) else str(value)


def _texts(value: Any) -> list[str]:
    if isinstance(value, str):
        return [value]
    forms = [value, _as_json(value), *([list(value)] if isinstance(value, tuple) else ())]
    forms += [tuple(value)] if isinstance(value, list) else []
    return [*map(str, forms), *([value.isoformat()] if isinstance(value, date) else ())]


def _beginnings(ours: Any, theirs: str) -> Iterator[tuple[str, str]]:
    """Pairs of a text of ours and what it should begin with. Airflow 2 stores a cut's repr."""
    start = theirs.removeprefix(TRUNCATED).rstrip().removesuffix("...")
    for text in _texts(ours):
        yield text, start
        if isinstance(ours, list | tuple):
            yield text[1:], start[1:-1].removesuffix(",")
        for quote in ("'", '"'):  # The one that it has decides which a repr escapes.
            yield repr(text + quote)[1:], start[1:-1]
        yield repr(text + "'\"")[1:], start[1:-1]


def _matches(ours: str, theirs: str, *, whole: bool) -> bool:
    """Each mask stands for any text."""
    ours, theirs = ADDRESS.sub("", ours), ADDRESS.sub("", theirs)
    first, *others = (theirs if whole else theirs.rstrip("*") + MASK).split(MASK)
    if not others or not ours.startswith(first):
        return ours == theirs
    position = len(first)
    for piece in others[:-1]:
        if (position := ours.find(piece, position)) < 0:
            return False
        position += len(piece)
    return ours[position:].endswith(others[-1])
