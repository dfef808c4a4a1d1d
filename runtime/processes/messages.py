"""What the runtime and every one of its processes can say to each other."""

from __future__ import annotations

from typing import Any

from msgspec import Struct

from runtime.sdk.protocol import AnyRequest, Notice, Request


class Message(Struct, tag=True, array_like=True, gc=False):
    pass


class ChannelSettings(Struct, array_like=True):
    """What a process's channel knows without asking."""

    xcom_limit: int = 0
    base_url: str = ""
    clock_offset: float | None = 0.0  # From the system's time. With None, it asks for the time.


class Fork(Message):
    """Travels with the child's socket and output pipe. The replies are `Forked`, then `Exited`."""

    token: int
    warm_up: bool = False  # First do what many children would otherwise each do.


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


class Answer(Message):
    id: int
    value: Any = None
    error: str | None = None
    secrets: tuple[str, ...] = ()  # Those in the value. A variable's name may not show them.


class Tell(Message):
    notice: Notice


CommonOrder = Fork | Answer
CommonReport = Forked | Exited | Ask | Tell
