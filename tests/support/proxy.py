"""A TCP proxy in front of a test's own server, which can cut or silence its connections."""

import asyncio
import contextlib
from urllib.parse import urlsplit


class _Link:
    def __init__(self, client, server):
        self.writers = (client, server)
        self.requests, self.replies = asyncio.Event(), asyncio.Event()
        self.thaw()

    def thaw(self):
        self.requests.set()
        self.replies.set()


class Proxy:
    """`async with Proxy(url) as proxy`, then connect to `proxy.url`. New connections work."""

    def __init__(self, url):
        self._target = urlsplit(url)
        self._links = set()
        self._tasks = set()
        self.refuses = False  # Set to hang up on new connections.
        self.requests = 0  # Writes by clients: with one request at a time, the round trips.

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        port = self._server.sockets[0].getsockname()[1]
        self.url = self._target.geturl().replace(f":{self._target.port}/", f":{port}/")
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.drop()
        await asyncio.gather(*self._tasks)

    def drop(self):
        """Cut every connection, so that both ends notice."""
        for link in self._links:
            for writer in link.writers:
                writer.transport.abort()
            link.thaw()

    def freeze(self, requests=True, replies=True):
        """Hold back all that is sent on present connections, their closing too."""
        for link in self._links:
            if requests:
                link.requests.clear()
            if replies:
                link.replies.clear()

    def thaw(self):
        """Deliver what was held back."""
        for link in self._links:
            link.thaw()

    async def _serve(self, from_client, to_client):
        if self.refuses:
            to_client.close()
            return
        self._tasks.add(asyncio.current_task())
        try:
            from_server, to_server = await asyncio.open_connection("127.0.0.1", self._target.port)
        except OSError:
            to_client.close()
            return
        link = _Link(to_client, to_server)
        self._links.add(link)
        if not self._server.is_serving():
            self.drop()
        await asyncio.gather(
            self._pump(from_client, to_server, link.requests, counts=True),
            self._pump(from_server, to_client, link.replies, counts=False),
        )
        self._links.discard(link)

    async def _pump(self, reader, writer, is_open, counts):
        with contextlib.suppress(OSError):
            while data := await reader.read(1 << 20):
                self.requests += counts
                await is_open.wait()
                writer.write(data)
                await writer.drain()
        await is_open.wait()
        writer.close()
