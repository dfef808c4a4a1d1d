"""Carries a worker's call from a follower to a leader on the same machine.

Processes that share a port, as `uvicorn --workers` do, cannot be told apart from outside, and the
system may hand every new connection to the same follower.
"""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
import os
import socket
import struct
from collections.abc import Awaitable, Callable
from functools import partial

from msgspec import DecodeError, json, msgpack
from starlette.requests import Request
from starlette.types import Message

from runtime.executors.remote.open_connections import OpenConnections
from runtime.stores.lease import LeaderInfo

Answer = tuple[int, bytes]
"""A status and a body."""

Answering = Callable[[Request], Awaitable[Answer]]

CHUNK = 256 * 1024
BACKLOG = 1024
SHARE_OF_DESCRIPTORS = 1 / 8
PATIENCE = 330.0  # Longer than a worker waits for any call.

_PEER = struct.Struct("3i")  # The pid, user and group of a socket's other end.


def _address(database: str, term: int) -> str:
    return f"\0runtime-execution-{hashlib.sha256(database.encode()).hexdigest()[:32]}-{term}"


async def listen(database: str, term: int, answer: Answering) -> asyncio.Server | None:
    """None where the system has no such sockets. Workers then go on looking for the leader."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as ours:
        ours.bind(_address(database, term))  # By hand, since uvloop refuses such a name.
        take = partial(_take, answer, OpenConnections(SHARE_OF_DESCRIPTORS))
        return await asyncio.start_unix_server(take, sock=ours.dup(), backlog=BACKLOG)
    return None


async def forward(request: Request, database: str, leader: LeaderInfo) -> Answer | None:
    """None if that leader is not on this machine, or does not answer."""
    with contextlib.suppress(OSError, DecodeError), socket.socket(socket.AF_UNIX) as ours:
        ours.setblocking(False)
        ours.connect(_address(database, leader.term))
        peer = _PEER.unpack(ours.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER.size))
        if peer[:2] != (leader.pid, os.geteuid()):
            return None  # Anyone can take such a name, and must not get a token by it.
        reader, writer = await asyncio.open_unix_connection(sock=ours.dup())
        with contextlib.closing(writer):
            async with asyncio.timeout(PATIENCE):
                await _send(request, writer)
                answer: Answer = msgpack.decode(await reader.read(), type=Answer)
                return answer
    return None


async def _send(request: Request, writer: asyncio.StreamWriter) -> None:
    head = request.method, request.scope["path"], request.headers.get("authorization", "")
    writer.write(json.encode(head) + b"\n")
    async for chunk in request.stream():
        writer.write(chunk)
        await writer.drain()
    writer.write_eof()


async def _take(
    answer: Answering,
    connections: OpenConnections,
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
) -> None:
    connection = writer.transport

    async def receive() -> Message:
        chunk = await connections.wait_for(connection, reader.read(CHUNK))
        return {"type": "http.request", "body": chunk, "more_body": bool(chunk)}

    connections.add(connection)
    try:
        with contextlib.suppress(OSError, ValueError, DecodeError):
            head = await connections.wait_for(connection, reader.readline())
            method, path, token = json.decode(head, type=tuple[str, str, str])
            headers = [(b"authorization", token.encode())]
            scope = {"type": "http", "method": method, "path": path, "headers": headers}
            reply = await answer(Request(scope, receive))
            connections.idle(connection)
            while await reader.read(CHUNK):  # Closing with a body unread would lose the reply.
                pass
            if not writer.is_closing():
                writer.write(msgpack.encode(reply))
                writer.close()
                await writer.wait_closed()
    finally:
        connections.remove(connection)
        writer.close()
