"""Clients that connect and then say little or nothing."""

import asyncio
import contextlib
import resource
import socket
from urllib.parse import urlsplit

import pytest
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from runtime.executors.remote import open_connections, relay
from tests.runtime.web.support import connect, hosted
from tests.support import eventually

HALF_SENT = [
    b"",
    b"GET / HTTP/1.1\r\nHost: x",
    b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\nhalf",
    b"GET / HTTP/1.1\r\nHost: x\r\n\r\nGET / HT",
]


async def echo(scope, receive, send):
    with contextlib.suppress(ClientDisconnect):
        body = await Request(scope, receive).body()
        await asyncio.sleep(0.5 if body == b"slow" else 0)
        await Response(body)(scope, receive, send)


async def hung_up_on(url, data):
    """Send the bytes, and return a task that has the answer once the server hangs up."""
    ours = socket.create_connection(("127.0.0.1", urlsplit(url).port))
    ours.sendall(data)  # Before the server, which is on this loop, can begin to wait for them.
    return asyncio.create_task(closed(*await asyncio.open_connection(sock=ours)))


async def closed(reader, writer):
    with contextlib.closing(writer), contextlib.suppress(ConnectionError):
        return await reader.read()


@pytest.fixture
def few_descriptors(monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (16, 16))


async def test_a_half_sent_request_is_given_up_and_a_slow_answer_is_not(monkeypatch):
    monkeypatch.setattr(open_connections, "LOOK_EVERY", 0.03)
    async with hosted(echo) as url, asyncio.timeout(60):
        clients = [await hung_up_on(url, data) for data in HALF_SENT]
        whole = b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 4\r\n\r\nslow"
        assert (await (await hung_up_on(url, whole))).endswith(b"\r\n\r\nslow")
        await asyncio.gather(*clients)


async def test_idle_clients_get_half_of_the_descriptors_and_keep_nobody_out(few_descriptors):
    async with hosted(echo) as url, connect(url) as http:
        clients = [await hung_up_on(url, data) for data in HALF_SENT * 5]
        await eventually(lambda: sum(not each.done() for each in clients) == 8)
        assert (await http.post("/", content=b"hello")).content == b"hello"
        for each in clients:
            each.cancel()
        await asyncio.wait(clients)


async def test_idle_clients_of_the_followers_socket_are_limited(few_descriptors, tmp_path):
    async with await relay.listen(str(tmp_path), 1, None) as server:
        clients = []
        for _ in range(6):
            ours = socket.socket(socket.AF_UNIX)
            ours.connect(server.sockets[0].getsockname())
            streams = await asyncio.open_unix_connection(sock=ours)
            clients.append(asyncio.create_task(closed(*streams)))
        await eventually(lambda: sum(not each.done() for each in clients) == 2)
        for each in clients:
            each.cancel()
        await asyncio.wait(clients)
