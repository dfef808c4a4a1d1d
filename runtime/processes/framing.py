"""Puts messages on a stream of bytes, and finds them there again."""

from __future__ import annotations

import copy
import io
import struct
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import msgspec

HEADER = struct.Struct("!4sQ")
MARK = b"\xc1rt1"
"""Starts each frame, so that stray bytes are noticed instead of being read as a length."""
VALUE_MARK = b"\xc1rtv"
"""Starts a frame that is the bare bytes of a value of the next message."""

CHUNK = 64 * 1024
LARGE = 1024 * 1024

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


def pieces(message: msgspec.Struct) -> list[bytes | bytearray]:
    """What to send for a message. Its large values go ahead of it, so neither side copies them."""
    holders = _holders(message)
    if not holders or all(len(holder.value) < LARGE for holder in holders):
        return [frame(message)]
    emptied, ahead = copy.deepcopy(message), list[bytes | bytearray]()
    for holder in _holders(emptied):
        ahead += HEADER.pack(VALUE_MARK, len(holder.value)), holder.value
        holder.value = b""
    return [*ahead, frame(emptied)]


def _holders(message: Any) -> Sequence[Any]:
    """A message's `holders` are its parts whose `value` is bytes that may be large."""
    return getattr(message, "holders", ())


class Frames:
    """Finds the messages in a stream, however it is cut, in time linear in its length."""

    def __init__(self, decoder: Decoder) -> None:
        self._decode = decoder.decode
        self._buffer = bytearray()
        self._values: list[io.BytesIO] = []  # `getvalue` gives their bytes without a copy.
        self._lacking = 0  # Of the last of them.

    def start_over(self, decoder: Decoder) -> None:
        self._decode = decoder.decode
        self._buffer.clear()
        self._values, self._lacking = [], 0

    def feed(self, data: bytes) -> Iterator[Any]:
        """The messages that `data` completes. Raises `BrokenStream`."""
        buffer = self._buffer
        buffer += data
        while True:
            if self._lacking:
                taken = self._values[-1].write(buffer[: self._lacking])
                self._lacking -= taken
                del buffer[:taken]
            if len(buffer) < HEADER.size:
                return
            mark, size = HEADER.unpack_from(buffer)
            if mark == VALUE_MARK:
                self._values.append(io.BytesIO())
                self._lacking = size
                del buffer[: HEADER.size]
                continue
            if mark != MARK:
                raise BrokenStream("the bytes do not start a frame")
            end = HEADER.size + size
            if len(buffer) < end:
                return
            try:
                with memoryview(buffer)[HEADER.size : end] as body:
                    message = self._decode(body)
                if self._values:
                    self._fill(message)
            except (msgspec.DecodeError, ValueError, TypeError, RecursionError) as error:
                raise BrokenStream(str(error)) from None
            del buffer[:end]
            yield message

    def _fill(self, message: Any) -> None:
        values, self._values = self._values, []
        for holder, value in zip(_holders(message), values, strict=True):
            holder.value = value.getvalue()
