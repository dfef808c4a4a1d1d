"""The connection between a leader and one follower, and what they say over it.

An attempt's own messages are those of a remote worker. Here one connection carries those of all
attempts, and the leader can speak first.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import logging
import os
from collections.abc import Callable
from typing import Any, cast

from msgspec import Struct

from runtime.executors.remote import local_socket, wire
from runtime.processes.framing import BrokenStream, Decoder, Frames, frame
from runtime.sdk import masking
from runtime.sdk.workloads import Source, StopReason
from runtime.stores.lease import Mark
from runtime.stores.tables.workers import Holder

PURPOSE = "followers"

log = logging.getLogger("runtime")


class Message(Struct, tag=True, array_like=True):
    """The base of all that crosses a line."""


class Offer(Message):
    """What a follower will do. Each replaces the one before."""

    slots: dict[str, int] = {}  # By the name of each executor that takes tasks.
    objects: dict[str, Source] = {}  # Its DAG objects, by id.
    arguments: dict[str, str] = {}  # A digest of what each of those gives its tasks.
    program: dict[str, str] = {}  # The stamps of its own modules and of its packages.
    paths: list[str] = []  # Its DAG files and folders. It fetches any version of those.
    hosting: list[str] = []  # The names of its resources and middleware.
    can_lead: bool = False
    is_loading: bool = False
    is_leaving: bool = False  # The answer is `Dismissed`.

    def has_code(self, source: Source, dag_id: str) -> bool:
        if not source.is_stored:
            return self.objects.get(dag_id) == source
        file = source.path + os.sep
        return any(file.startswith(os.path.join(path, "")) for path in self.paths)


class Hello(Message):
    """A follower's first message. The answer is `Welcome`."""

    release: str
    holder: Holder
    attempts: list[int]  # All that it was given, and of which no leader has said they are over.


class Asked(Message):
    """A request of an attempt. The answer is `Answered`, with the same number."""

    workload: int
    number: int
    ask: bytes  # A `wire.Ask`. It is read apart, so that a wrong one harms only its attempt.


class Reported(Message):
    """Notices of an attempt, or its end. The answer is `Committed`."""

    workload: int
    report: bytes  # A `wire.Report`.


class Welcome(Message):
    """The leader has taken up what the follower holds."""

    mark: Mark


class Run(Message):
    """Begin an attempt. The store already names this follower as its holder."""

    executor: str
    grant: wire.Grant
    project: str
    mark: Mark


class Stop(Message):
    """Stop an attempt. A second one, for another reason, cuts its clean-up short."""

    workload: int
    reason: StopReason


class Answered(Message):
    """The answer to `Asked`."""

    workload: int
    number: int
    answer: wire.Answer


class Committed(Message):
    """What the follower need not tell any leader again."""

    notices: dict[int, int]  # How many, by workload.
    over: list[int]  # Workloads of which no more is wanted. Any that still runs must stop.


class Dismissed(Message):
    """No more work is on its way to a follower that is leaving."""


class TakeOver(Message):
    """The leader has made its last commit, and keeps the lease for this follower to take."""


class Secrets(Message):
    """What the sender has come to mask. It goes ahead of any message that could hold one."""

    added: list[tuple[bytes, bool]]  # A secret from the environment may not be UTF-8.


FROM_FOLLOWER = Decoder(Secrets | Hello | Offer | Asked | Reported)
FROM_LEADER = Decoder(Secrets | Welcome | Run | Stop | Answered | Committed | Dismissed | TakeOver)


@functools.cache
def release() -> str:
    """Processes of two releases may mean different things by one message."""
    from importlib import metadata  # Slow, and a process on its own never needs it.

    try:
        return metadata.version("dag-runtime")
    except metadata.PackageNotFoundError:
        return ""


class Line(asyncio.Protocol):
    """Only for one user. Once it is closed, `on_close` is called once and nothing more is heard."""

    def __init__(
        self,
        incoming: Decoder,
        on_message: Callable[[Line, Any], None],
        on_close: Callable[[Line], None],
    ) -> None:
        self.closed = asyncio.Event()
        self._incoming = incoming
        self._secrets_sent = 0
        self._on_message, self._on_close = on_message, on_close

    @property
    def is_open(self) -> bool:
        return not self.closed.is_set()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        if local_socket.is_ours(transport.get_extra_info("socket")):
            self._frames = Frames(self._incoming)
        else:
            self.close()

    def connection_lost(self, error: Exception | None) -> None:
        self.close()

    def data_received(self, data: bytes) -> None:
        try:
            for message in self._frames.feed(data) if self.is_open else ():
                if isinstance(message, Secrets):
                    for data, is_word in message.added:
                        add = masking.known.add_word if is_word else masking.known.add
                        add(data.decode(errors="surrogatepass"))
                elif self.is_open:
                    self._on_message(self, message)
        except BrokenStream as error:
            log.error("Another process of this runtime cannot be understood: %s", error)
            self.close()

    def send(self, message: Message) -> None:
        if self.is_open and not self.transport.is_closing():
            if added := masking.known.added[self._secrets_sent :]:
                self._secrets_sent += len(added)
                news = [(text.encode(errors="surrogatepass"), is_word) for text, is_word in added]
                self.transport.write(frame(Secrets(news)))
            self.transport.write(frame(message))

    def close(self) -> None:
        if self.is_open:
            self.closed.set()
            with contextlib.suppress(OSError, RuntimeError):
                self.transport.write_eof()  # A fork of the host may hold a copy of the socket.
            self.transport.abort()
            self._on_close(self)
