"""Encodes values. msgspec alone would flatten tuples, dates and the like, so types are checked."""

from __future__ import annotations

import gc
import sys
from collections.abc import Sequence
from typing import Any

from msgspec.msgpack import Encoder, Ext

from runtime.sdk.codec.classes import form_of
from runtime.sdk.codec.form import MAX_DEPTH, CodecError, Form, type_name

_SCALARS = frozenset({type(None), bool, int, float, str, bytes})
_ALWAYS_PACKABLE = _SCALARS - {int, str}
_CONTAINERS = frozenset({list, dict})
_PLAIN = _SCALARS | _CONTAINERS

_pack = Encoder().encode


def encode(value: Any) -> bytes:
    """The bytes that `decode` turns into an equal value of the same type."""
    try:
        kind = type(value)
        if kind in _SCALARS or (kind in _CONTAINERS and _is_plain(value)):
            return _pack(value)
        return _pack(_Writer(_SCALARS).prepare(value))
    except (OverflowError, UnicodeEncodeError):
        # A huge integer or a lone surrogate. They are too rare to look for the first time.
        return _pack(_Writer(_ALWAYS_PACKABLE).prepare(value))


def _is_plain(container: Any) -> bool:
    """Whether it holds only lists, dicts and scalars. Looks at a whole level at a time, in C."""
    level: Any = (container,)
    for _ in range(MAX_DEPTH):
        # These are the items, values and keys, but for keys that are known to be `str`.
        children = gc.get_referents(*level)
        kinds = set(map(type, children))
        if kinds <= _SCALARS:
            return True
        if not kinds <= _PLAIN:
            return False
        # Each only once, or a list that holds itself twice would double every level.
        level = {id(child): child for child in children if type(child) in _CONTAINERS}.values()
    return False


class _Writer:
    """Rewrites one value as what msgspec packs without loss."""

    def __init__(self, unchecked: frozenset[type]) -> None:
        self._unchecked = unchecked
        self._open: list[Any] = []

    def prepare(self, value: Any) -> Any:
        kind: type = type(value)
        if kind in self._unchecked or (kind in _SCALARS and _is_packable(value)):
            return value
        if kind is list:
            return self._inside(value, value)
        if kind is dict and self._has_plain_keys(value):
            return dict(zip(value, self._inside(value, value.values()), strict=True))
        if form := form_of(kind):
            return Ext(form.tag, _pack(self._parts(form, value)))
        if getattr(kind, "is_lazy_sequence", False) and isinstance(value, Sequence):
            return self._inside(value, value)
        return self.prepare(_from_numpy(value))

    def _has_plain_keys(self, mapping: dict[Any, Any]) -> bool:
        return self._unchecked.issuperset(map(type, mapping)) or all(
            type(key) in _SCALARS and _is_packable(key) for key in mapping
        )

    def _parts(self, form: Form, value: Any) -> list[Any]:
        try:
            parts = form.parts(value)
        except Exception as error:
            raise CodecError(
                f"A value of type {type_name(type(value))} cannot be stored: {error}."
            ) from error
        if form.layout == "leaf":
            return [self.prepare(part) for part in parts]
        return self._inside(value, parts)

    def _inside(self, container: Any, items: Any) -> list[Any]:
        self._open.append(container)
        if len(self._open) > MAX_DEPTH:
            raise self._too_deep()
        unchecked, prepare = self._unchecked, self.prepare
        prepared = [item if type(item) in unchecked else prepare(item) for item in items]
        self._open.pop()
        return prepared

    def _too_deep(self) -> CodecError:
        seen: set[int] = set()
        for container in self._open:
            if id(container) in seen:
                return CodecError(
                    f"A {type(container).__qualname__} that contains itself cannot be stored. "
                    "Remove the cycle."
                )
            seen.add(id(container))
        return CodecError(
            f"A {type(self._open[0]).__qualname__} nested more than {MAX_DEPTH} deep cannot be "
            "stored. Flatten it."
        )


def _is_packable(scalar: Any) -> bool:
    try:
        _pack(scalar)
    except (OverflowError, UnicodeEncodeError):
        return False
    return True


def _from_numpy(value: Any) -> Any:
    """A NumPy scalar as Python's own. It is the last resort, so all else is refused."""
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, (numpy.number, numpy.bool_, numpy.character)):
        item = value.item()
        if not isinstance(value, numpy.timedelta64) and not isinstance(item, numpy.generic):
            return item
    name = type_name(type(value)).removeprefix("builtins.")
    raise CodecError(
        f"A value of type {name} cannot be stored. Convert it to plain data or a dataclass, or "
        "describe the type with runtime.sdk.register_type."
    )
