"""What the codec knows about one kind of value that MessagePack cannot hold as it is."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any, Literal

from msgspec import Struct

MAX_DEPTH = 100

Parts = list[Any]


class CodecError(ValueError):
    """A value cannot be stored, or stored bytes cannot be turned back into a value."""


class Form(Struct, frozen=True):
    """How a value is taken apart into a flat list of other values, and built again.

    Tags are stored, so one is never changed or used again. The first `header` parts describe the
    value; `layout` says what the others are. A `leaf` does not count as a level of nesting.
    """

    tag: int
    parts: Callable[[Any], Parts]
    build: Callable[[Parts], Any]
    layout: Literal["leaf", "items", "pairs", "fields", "wrapper"] = "leaf"
    header: int = 0
    show: Callable[[Parts], Any] | None = None  # From readable parts to a readable stand-in.
    shown: int | None = None  # How many parts `show` needs, if not all.


def flatten(pairs: Iterable[tuple[Any, Any]]) -> Parts:
    return list(chain.from_iterable(pairs))


def pair_up(parts: Parts) -> Iterable[tuple[Any, Any]]:
    return zip(parts[::2], parts[1::2], strict=True)


def type_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"
