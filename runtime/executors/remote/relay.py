"""Carries a worker's call from a follower to a leader on the same machine.

Processes that share a port, as `uvicorn --workers` do, cannot be told apart from outside, and the
system may hand every new connection to the same follower.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from functools import partial

from msgspec import DecodeError, json, msgpack
from starlette.requests import Request
from starlette.types import Message

from runtime.executors.remote import local_socket
from runtime.executors.remote.open_connections import OpenConnections
from runtime.stores.lease import LeaderInfo

Answer = tuple[int, bytes]
"""A status and a body."""

Answering = Callable[[Request], Awaitable[Answer]]

CHUNK = 256 * 1024
SHARE_OF_DESCRIPTORS = 1 / 8
PATIENCE = 330.0  # Longer than a worker waits for any call.

PURPOSE = "execution"


async def listen(database: str, term: int, answer: Answering) -> asyncio.Server | None:
    """None where the system has no such sockets. Workers then go on looking for the leader."""
    with contextlib.suppress(OSError):
        ours = local_socket.listen(local_socket.name_of_term(PURPOSE, database, term))
        take = partial(_take, answer, OpenConnections(SHARE_OF_DESCRIPTORS))
        return await asyncio.start_unix_server(take, sock=ours, backlog=local_socket.BACKLOG)
    return None


async def forward(request: Request, database: str, leader: LeaderInfo) -> Answer | None:
    """None if that leader is not on this machine, or does not answer."""
    with contextlib.suppress(OSError, DecodeError):
        ours = local_socket.connect_to_leader(PURPOSE, database, leader)
        reader, writer = await asyncio.open_unix_connection(sock=ours)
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
