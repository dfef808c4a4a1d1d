"""The forms of the standard library's containers, numbers and text-like values."""

from __future__ import annotations

import importlib
from collections import Counter, OrderedDict, defaultdict, deque
from operator import itemgetter
from types import SimpleNamespace
from typing import Any

import msgspec

from runtime.sdk.codec.form import CodecError, Form, Parts, flatten, pair_up

_FACTORIES = {cls.__name__: cls for cls in (bool, dict, float, int, list, set, str, tuple, Counter)}

# Classes that `str` takes apart. A stored position in this list is the only way to name one.
_TEXTUAL = (
    ("decimal", "Decimal"),
    ("uuid", "UUID"),
    ("fractions", "Fraction"),
    ("pathlib", "PosixPath"),
    ("pathlib", "PurePosixPath"),
    ("pathlib", "PureWindowsPath"),
    *(
        ("ipaddress", f"IPv{version}{kind}")
        for version in (4, 6)
        for kind in ("Address", "Network", "Interface")
    ),
)
_POSITIONS = {name: position for position, name in enumerate(_TEXTUAL)}


def _position(cls: type) -> int | None:
    return _POSITIONS.get((cls.__module__.partition(".")[0], cls.__qualname__))


def _from_text(parts: Parts) -> Any:
    module, name = _TEXTUAL[parts[0]]
    return getattr(importlib.import_module(module), name)(str(parts[1]))


def _pairs(mapping: dict[Any, Any]) -> Parts:
    return flatten(mapping.items())


def _defaultdict_parts(mapping: defaultdict[Any, Any]) -> Parts:
    factory = mapping.default_factory
    name = next((name for name, known in _FACTORIES.items() if known is factory), None)
    return [name, *_pairs(mapping)]


def _show_integer(parts: Parts) -> int | str:
    # Python refuses to print an integer of more than 4,300 decimal digits.
    return int(parts[0], 16) if len(parts[0]) < 3000 else str(parts[0])


TUPLE = Form(1, list, tuple, "items")
TEXT = Form(2, lambda v: [_position(type(v)), str(v)], _from_text, show=itemgetter(1))


class Missing:
    """Is stored in the place of a value that could not be had. Reading it raises, and says why."""

    def __init__(self, reason: str) -> None:
        self.reason = reason


def _raise_missing(parts: Parts) -> Any:
    raise CodecError(f"{parts[0]}. Clear the task that stored it.")


# The forms of `dict`, `int` and `str` are for the keys, sizes and surrogates that need them.
FORMS: dict[type, Form] = {
    tuple: TUPLE,
    set: Form(3, list, set, "items"),
    frozenset: Form(4, list, frozenset, "items"),
    deque: Form(5, lambda v: [v.maxlen, *v], lambda p: deque(p[1:], p[0]), "items", header=1),
    dict: Form(6, _pairs, lambda p: dict(pair_up(p)), "pairs"),
    OrderedDict: Form(7, _pairs, lambda p: OrderedDict(pair_up(p)), "pairs"),
    Counter: Form(8, _pairs, lambda p: Counter(dict(pair_up(p))), "pairs"),
    defaultdict: Form(
        9,
        _defaultdict_parts,
        lambda p: defaultdict(_FACTORIES.get(p[0]), pair_up(p[1:])),
        "pairs",
        header=1,
    ),
    SimpleNamespace: Form(
        10, lambda v: _pairs(vars(v)), lambda p: SimpleNamespace(**dict(pair_up(p))), "fields"
    ),
    int: Form(11, lambda v: [hex(v)], lambda p: int(p[0], 16), show=_show_integer),
    str: Form(
        12,
        lambda v: [v.encode("utf-8", "surrogatepass")],
        lambda p: p[0].decode("utf-8", "surrogatepass"),
        show=lambda p: p[0][2:-1],  # The bytes as Python writes them, without b'...'.
    ),
    bytearray: Form(13, lambda v: [bytes(v)], lambda p: bytearray(memoryview(p[0]))),
    complex: Form(
        14, lambda v: [v.real, v.imag], lambda p: complex(*p), show=lambda p: f"{p[0]}+{p[1]}j"
    ),
    range: Form(
        15,
        lambda v: [v.start, v.stop, v.step],
        lambda p: range(*p),
        show=lambda p: f"range{tuple(p)}",
    ),
    msgspec.UnsetType: Form(16, lambda v: [], lambda p: msgspec.UNSET, show=lambda p: None),
    Missing: Form(90, lambda v: [v.reason], _raise_missing, show=lambda p: f"({p[0]})"),
}
ALL = (TEXT, *FORMS.values())


def form_of(cls: type) -> Form | None:
    return FORMS.get(cls) or (TEXT if _position(cls) is not None else None)
