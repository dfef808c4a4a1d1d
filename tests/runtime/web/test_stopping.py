"""A request that is still under way when the server stops."""

import asyncio
import socket

from runtime.cli.server import running
from tests.runtime.web.support import connect


async def test_it_is_told_that_the_server_stopped(caplog):
    arrived = asyncio.Event()

    async def never_answers(scope, receive, send):
        arrived.set()
        await asyncio.Event().wait()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        async with connect(f"http://127.0.0.1:{listener.getsockname()[1]}") as http:
            async with running(never_answers, listener):
                asking = asyncio.create_task(http.post("/"))
                await arrived.wait()
            answer = await asking
    assert (answer.status_code, answer.json()["error"]["code"]) == (503, "unavailable")
    assert "may still take effect" in answer.text and "Traceback" not in caplog.text
