"""What the runtime and every one of its processes can say to each other."""

from __future__ import annotations

from typing import Any

from msgspec import Struct

from runtime.sdk.protocol import AnyRequest, Notice, Request


class Message(Struct, tag=True, array_like=True, gc=False):
    """The base of all that crosses a process's socket."""


class ChannelSettings(Struct, array_like=True):
    """What a process's channel knows without asking."""

    xcom_limit: int = 0
    base_url: str = ""
    clock_offset: float | None = 0.0  # From the system's time. With None, it asks for the time.
    relay: str = ""  # How processes that the task starts reach the runtime, if they may.


class Fork(Message):
    """Travels with the child's socket and output pipe. The replies are `Forked`, then `Exited`."""

    token: int
    program: str  # The module of the child's `Program`.
    kill_grace: float  # For the processes that the child leaves behind.
    warm_up: bool = False  # First do what many children would otherwise each do.


class Forked(Message):
    """The child that `Fork` asked for exists."""

    token: int
    pid: int


class Exited(Message):
    """The child and all that it started are gone. With no code, it could not be forked."""

    token: int
    code: int | None


class Now(Request[float]):
    """Asks for the runtime's time, where that is not the system's."""

    answer = float


class SleepUntil(Request[None]):
    """Answered once the runtime's clock has reached the moment."""

    answer = None
    moment: float


class Ask(Message):
    """A request of users' code. The `Answer` has the same id."""

    id: int
    request: AnyRequest | Now | SleepUntil


class Answer(Message):
    """The value that an `Ask` asked for, or why there is none."""

    id: int
    value: Any = None
    error: str | None = None
    secrets: tuple[str, ...] = ()  # Those in the value. A variable's name may not show them.

    @property
    def holders(self) -> tuple[Answer, ...]:
        return (self,) if type(self.value) is bytes else ()


class Tell(Message):
    """A notice from users' code, which gets no answer."""

    notice: Notice


CommonOrder = Fork | Answer
CommonReport = Forked | Exited | Ask | Tell
