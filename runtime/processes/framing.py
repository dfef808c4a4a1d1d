"""Puts messages on a stream of bytes, and finds them there again."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import msgspec

HEADER = struct.Struct("!4sQ")
MARK = b"\xc1rt1"
"""Starts each frame, so that stray bytes are noticed instead of being read as a length."""

CHUNK = 64 * 1024

_encode_into = msgspec.msgpack.Encoder().encode_into


class BrokenStream(Exception):
    """The bytes are not frames of this protocol."""


class Decoder:
    """Owns the decoding of one kind of stream. That takes milliseconds to set up, so it waits."""

    def __init__(self, messages: Any) -> None:
        self._messages = messages

    @cached_property
    def decode(self) -> Callable[[memoryview], Any]:
        return msgspec.msgpack.Decoder(self._messages).decode


def frame(message: msgspec.Struct) -> bytearray:
    data = bytearray(HEADER.size)
    _encode_into(message, data, HEADER.size)
    HEADER.pack_into(data, 0, MARK, len(data) - HEADER.size)
    return data


class Frames:
    """Finds the messages in a stream, however it is cut, in time linear in its length."""

    def __init__(self, decoder: Decoder) -> None:
        self._decode = decoder.decode
        self._buffer = bytearray()

    def start_over(self, decoder: Decoder) -> None:
        self._decode = decoder.decode
        self._buffer.clear()

    def feed(self, data: bytes) -> Iterator[Any]:
        """The messages that `data` completes. Raises `BrokenStream`."""
        buffer = self._buffer
        buffer += data
        while len(buffer) >= HEADER.size:
            mark, size = HEADER.unpack_from(buffer)
            if mark != MARK:
                raise BrokenStream("the bytes do not start a frame")
            end = HEADER.size + size
            if len(buffer) < end:
                return
            try:
                with memoryview(buffer)[HEADER.size : end] as body:
                    message = self._decode(body)
            except (msgspec.DecodeError, ValueError, TypeError, RecursionError) as error:
                raise BrokenStream(str(error)) from None
            del buffer[:end]
            yield message
