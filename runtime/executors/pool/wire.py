"""The messages between the runtime and the pool's processes, and their framing on a stream."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Struct

from runtime.sdk.protocol import AnyRequest, Notice, Request
from runtime.sdk.workloads import Error, ExecuteCallback, ExecuteTask, Outcome, Source

M = TypeVar("M")

HEADER = struct.Struct("!4sQ")
MARK = b"\xc1rt1"
"""Starts each frame, so that stray bytes are noticed instead of being read as a length."""

CHUNK = 64 * 1024


class Message(Struct, tag=True, array_like=True, gc=False):
    pass


class Terms(Struct, array_like=True):
    """What a worker's channel knows without asking."""

    xcom_limit: int = 0
    base_url: str = ""
    wall_clock: bool = True  # Otherwise it asks for the time.


class Load(Message):
    """Import the DAG. The reply is `Loaded`."""

    source: Source
    dag_id: str


class Execute(Message):
    """The reply is `Done`."""

    workload: ExecuteTask | ExecuteCallback
    terms: Terms


class Kill(Message):
    """Call the running task's `on_kill`, and raise in its code. The reply is `Killed`."""

    is_timeout: bool = False


class Fork(Message):
    """Travels with the child's socket and output pipe. The replies are `Forked`, then `Exited`."""

    token: int
    for_airflow: bool = False


class Answer(Message):
    id: int
    value: Any = None
    error: str | None = None


class Loaded(Message):
    error: Error | None = None
    can_fork: bool = False  # The import left nothing that two processes must not share.


class Done(Message):
    outcome: Outcome
    is_clean: bool  # The task left nothing behind that the next one would meet.


class Killed(Message):
    pass


class Forked(Message):
    token: int
    pid: int


class Exited(Message):
    """The child and all that it started are gone. With no code, it could not be forked."""

    token: int
    code: int | None


class Now(Request[float]):
    answer = float


class SleepUntil(Request[None]):
    answer = None
    moment: float


class Ask(Message):
    id: int
    request: AnyRequest | Now | SleepUntil


class Tell(Message):
    notice: Notice


Order = Load | Execute | Kill | Fork | Answer
Reply = Loaded | Done | Killed
Report = Reply | Forked | Exited | Ask | Tell

ORDERS: msgspec.msgpack.Decoder[Order] = msgspec.msgpack.Decoder(Order)
REPORTS: msgspec.msgpack.Decoder[Report] = msgspec.msgpack.Decoder(Report)
_encode_into = msgspec.msgpack.Encoder().encode_into


class BrokenStream(Exception):
    """The bytes are not frames of this protocol."""


def frame(message: Message) -> bytearray:
    data = bytearray(HEADER.size)
    _encode_into(message, data, HEADER.size)
    HEADER.pack_into(data, 0, MARK, len(data) - HEADER.size)
    return data


class Frames(Generic[M]):
    """Finds the messages in a stream, however it is cut, in time linear in its length."""

    def __init__(self, decoder: msgspec.msgpack.Decoder[M]) -> None:
        self._decode = decoder.decode
        self._buffer = bytearray()

    def clear(self) -> None:
        self._buffer.clear()

    def feed(self, data: bytes) -> Iterator[M]:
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
