"""Turns values into bytes and back, with the same value and type and without pickle.

Plain data is plain MessagePack. Any other value is an extension whose code is the tag of its
`Form` and whose payload is the array of its parts. No encoding starts with the byte 0xc1.
"""

from __future__ import annotations

from runtime.sdk.codec.classes import register_type
from runtime.sdk.codec.form import MAX_DEPTH, CodecError
from runtime.sdk.codec.reading import decode, readable, split
from runtime.sdk.codec.standard import Missing
from runtime.sdk.codec.writing import encode

__all__ = [
    "MAX_DEPTH",
    "CodecError",
    "Missing",
    "decode",
    "encode",
    "readable",
    "register_type",
    "split",
]
