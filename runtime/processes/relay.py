"""Answers the requests of the processes that tasks start, as those of the tasks themselves."""

from __future__ import annotations

import asyncio
import os
import secrets
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from runtime.processes.framing import CHUNK, BrokenStream, Decoder, Frames, frame
from runtime.processes.messages import Ask, Tell
from runtime.processes.process import answer_to
from runtime.sdk.protocol import Channel, Secret

_REPORTS = Decoder(Ask | Tell)


class Relay:
    """Owns a Unix socket, and for each running task a token that a process must send first."""

    def __init__(self) -> None:
        name = f"runtime-{secrets.token_hex(8)}"
        # Linux's abstract names leave no file behind after a crash. "@" stands for their NUL.
        is_linux = sys.platform == "linux"
        self._address = f"@{name}" if is_linux else os.path.join(tempfile.gettempdir(), name)
        self._channels: dict[bytes, Channel] = {}
        self._writers: set[asyncio.StreamWriter] = set()
        self._server: asyncio.Server | None = None

    async def start(self) -> None:
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(self._address.replace("@runtime-", "\0runtime-"))
        self._server = await asyncio.start_unix_server(self._serve, sock=listener)

    def close(self) -> None:
        if self._server:
            self._server.close()
        for writer in self._writers:
            writer.close()
        if os.path.isabs(self._address):
            with suppress(OSError):
                os.unlink(self._address)

    @contextmanager
    def admitting(self, channel: Channel) -> Iterator[str]:
        """Gives what `connect` takes. It is worth nothing afterwards."""
        token = secrets.token_hex(16)
        self._channels[token.encode()] = channel
        try:
            yield f"{token} {self._address}"
        finally:
            del self._channels[token.encode()]

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._writers.add(writer)
        frames = Frames(_REPORTS)
        try:
            token = await reader.readexactly(32)
            while token in self._channels and (data := await reader.read(CHUNK)):
                for report in frames.feed(data):
                    channel = self._channels.get(token)
                    if isinstance(report, Ask):
                        writer.write(frame(await answer_to(report, channel)))
                    elif channel and isinstance(report.notice, Secret):
                        channel.tell(report.notice)
        except (OSError, EOFError, BrokenStream):
            pass  # The process sees the socket close.
        finally:
            self._writers.discard(writer)
            writer.close()
