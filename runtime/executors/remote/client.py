"""A worker's calls to the execution API, repeated at each address until a leader answers."""

from __future__ import annotations

import asyncio
import errno
import logging
import socket
from collections.abc import Callable, Sequence
from typing import TypeVar

from msgspec import DecodeError, Struct, msgpack

from runtime.executors.remote.address import Address
from runtime.executors.remote.wire import HEARD, LARGE

T = TypeVar("T")

FIRST_TIMEOUT, LONGEST_TIMEOUT = 10.0, 320.0
SLOW_LINK = 5e6  # Bytes a second that are allowed for.
QUIET = 2.0  # Seconds of retrying that are not worth a warning.
UNREADABLE = 400, 413
FINAL = (*UNREADABLE, 401, 409, 410)
GATEWAY_TIMEOUT = 504
NO_ROUTE = errno.EHOSTUNREACH, errno.ENETUNREACH, errno.ENETDOWN, socket.EAI_AGAIN

log = logging.getLogger("runtime")


class Refused(Exception):
    """Asking again will not help. With no status, no leader answered for too long."""

    def __init__(self, status: int | None, message: str) -> None:
        super().__init__(message)
        self.status = status


class Schedulers:
    """Owns a worker's addresses of schedulers, and remembers which of them last led."""

    def __init__(self, urls: Sequence[str], patience: float) -> None:
        self._addresses = [Address(url) for url in urls]
        self._leader = 0
        self._patience = patience
        self._is_away = False

    def close(self) -> None:
        for address in self._addresses:
            address.close()

    def lose_patience(self, seconds: float) -> None:
        self._patience = min(self._patience, seconds)

    async def call(
        self,
        name: str,
        token: str,
        message: Struct,
        answer: type[T],
        heard: Callable[[float], object] | None = None,
    ) -> T:
        """`heard` gets each time of the loop at which no leader can have missed this worker.

        One had the message, or every address answered that none is there, as during a restart.
        """
        loop, body = asyncio.get_running_loop(), msgpack.encode(message)
        began, timeout, failures, count = loop.time(), FIRST_TIMEOUT, 0, len(self._addresses)
        position, asked_at, is_cut_off = self._leader, began, False
        timeout += len(body) / SLOW_LINK
        while True:
            address, sent_at = self._addresses[position], loop.time()
            try:
                async with asyncio.timeout(timeout):
                    status, data = await address.post(name, token, body)
                if heard and status in (200, HEARD):
                    heard(sent_at)
                if status == 200:
                    self._leader, self._is_away = position, False
                    return msgpack.decode(data, type=answer)
                trouble = f"{status} {data[:200].decode(errors='replace')}"
                is_cut_off |= status == GATEWAY_TIMEOUT
                if status in FINAL:
                    raise Refused(status, f"{address.name} answered {trouble}")
            except (OSError, DecodeError) as error:
                trouble = str(error) or type(error).__name__
                is_cut_off |= (
                    isinstance(error, TimeoutError) or getattr(error, "errno", 0) in NO_ROUTE
                )
                # Reading or sending much may be merely slow. A heartbeat must move on in time.
                if isinstance(error, TimeoutError) and (name == "ask" or len(body) > LARGE):
                    timeout = timeout * 2 if timeout < LONGEST_TIMEOUT else timeout
            self._note(f"{address.name}: {trouble}", loop.time() - began)
            position, failures = (position + 1) % count, failures + 1
            if not failures % count:
                if heard and not is_cut_off:
                    heard(asked_at)
                await asyncio.sleep(min(0.02 * failures, 0.5))
                asked_at, is_cut_off = loop.time(), False

    def _note(self, trouble: str, waited: float) -> None:
        if waited > self._patience:
            raise Refused(None, f"No leader has answered for {self._patience:g} s. {trouble}")
        if waited > QUIET and not self._is_away:
            self._is_away = True
            log.warning("Waiting for a scheduler that leads. %s", trouble)
