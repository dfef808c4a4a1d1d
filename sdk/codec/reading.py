"""Reads encoded values: whole, item by item, or as a stand-in that JSON can hold."""

from __future__ import annotations

import json
import math
from typing import Any

from msgspec import Raw
from msgspec.msgpack import Decoder, Encoder, Ext

from runtime.sdk.codec.classes import BY_TAG
from runtime.sdk.codec.form import MAX_DEPTH, CodecError, Form, Parts, pair_up
from runtime.sdk.codec.standard import TUPLE

_ARRAY_32 = b"\xdd"
_ARRAY_OF_TWO = b"\x92"
_MAP_HEADER_SIZES = {**dict.fromkeys(range(0x80, 0x90), 1), 0xDE: 3, 0xDF: 5}
_ARRAY_MARKS = frozenset({*range(0x90, 0xA0), 0xDC, 0xDD})


def _build(tag: int, payload: memoryview) -> Any:
    return _form(tag).build(_unpack_parts(payload))


_unpack = Decoder(ext_hook=_build).decode
_unpack_parts = Decoder(list, ext_hook=_build).decode
_unpack_shallow = Decoder().decode
_unpack_raw = Decoder(list[Raw]).decode
_pack = Encoder().encode


def decode(data: bytes) -> Any:
    """A fresh copy of the value that was encoded."""
    try:
        return _unpack(data)
    except CodecError:
        raise
    except Exception as error:
        raise _unreadable(error) from error


def split(data: bytes) -> list[bytes]:
    """The encoding of each item of a sequence, or of each (key, value) tuple of a dict."""
    try:
        if data[0] in _ARRAY_MARKS:
            return list(map(bytes, _unpack_raw(data)))
        if size := _MAP_HEADER_SIZES.get(data[0]):
            # A map of n entries has the same body as an array of 2n items.
            count = int.from_bytes(data[1:size]) if size > 1 else data[0] & 0x0F
            return _as_tuples(_unpack_raw(_ARRAY_32 + (2 * count).to_bytes(4) + data[size:]))
        value = _unpack_shallow(data)
        if isinstance(value, Ext) and (form := _form(value.code)).layout in ("items", "pairs"):
            parts = _unpack_raw(value.data)[form.header :]
            return list(map(bytes, parts)) if form.layout == "items" else _as_tuples(parts)
    except Exception as error:
        raise _unreadable(error) from error
    raise CodecError("The stored value is not a list, a tuple or a dict, so it has no items.")


def readable(data: bytes) -> Any:
    """What to show for an encoded value. It builds no user's object, and never fails."""
    try:
        return _show(_unpack_shallow(data), 0)
    except Exception:
        return f"<{len(data)} unreadable bytes>"


def _form(tag: int) -> Form:
    if tag not in BY_TAG:
        raise CodecError(
            f"The stored value has the unknown type tag {tag}. It is damaged, or was written by "
            "a newer version."
        )
    return BY_TAG[tag]


def _unreadable(error: Exception) -> CodecError:
    return CodecError(f"The stored value cannot be read: {type(error).__name__}: {error}")


def _as_tuples(parts: list[Raw]) -> list[bytes]:
    return [_pack(Ext(TUPLE.tag, b"".join((_ARRAY_OF_TWO, *pair)))) for pair in pair_up(parts)]


def _show(value: Any, depth: int) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    if depth > 2 * MAX_DEPTH:
        raise CodecError("The stored value is nested too deep.")
    if isinstance(value, list):
        return [_show(item, depth + 1) for item in value]
    if isinstance(value, dict):
        return _show_pairs([_show(part, depth + 1) for pair in value.items() for part in pair])
    if isinstance(value, Ext):
        form = _form(value.code)
        parts = _unpack_shallow(value.data)[: form.shown]
        return _show_parts(form, [_show(part, depth + 1) for part in parts])
    return repr(value)


def _show_parts(form: Form, parts: Parts) -> Any:
    if form.show:
        return form.show(parts)
    body = parts[form.header :]
    if form.layout in ("pairs", "fields"):
        return _show_pairs(body)
    return body if form.layout == "items" else body[0]


def _show_pairs(parts: Parts) -> Any:
    shown = {key if isinstance(key, str) else json.dumps(key): item for key, item in pair_up(parts)}
    # Keys such as 1 and "1" would hide each other.
    return shown if 2 * len(shown) == len(parts) else list(map(list, pair_up(parts)))
