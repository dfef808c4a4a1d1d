"""What tests share: throwaway servers, injected faults, and ways to wait."""

import asyncio
import inspect
import os
import shutil
import socket
import time
from pathlib import Path

import pytest

KEY = "dGhpcy1rZXktaXMtb25seS1mb3ItdGhlLXRlc3RzISE="


def require(program, *folders):
    """The path of a program. Without it the test is skipped, or in CI fails."""
    path = os.pathsep.join([*map(str, folders), os.environ.get("PATH", ""), "/usr/sbin"])
    if found := shutil.which(program, path=path):
        return Path(found)
    missing(program)


def missing(program):
    if os.environ.get("CI"):
        pytest.fail(f"{program} is not installed, and nothing may be skipped in CI.")
    pytest.skip(f"{program} is not installed.")


async def eventually(condition, timeout=30.0, interval=0.01):
    """Wait until `condition()`, plain or async, gives something true, and return that."""
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        if time.monotonic() > deadline:
            code = getattr(condition, "__code__", None)
            where = f"{code.co_filename}:{code.co_firstlineno}" if code else repr(condition)
            raise AssertionError(f"The condition at {where} is still {value!r} after {timeout} s.")
        await asyncio.sleep(interval)


def free_port():
    """A port that the system gives to nobody else for a minute, so parallel tests never share one.

    A closed connection holds it in TIME_WAIT, where a server can still listen on it.
    """
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        with socket.create_connection(address):
            listener.accept()[0].close()
    return address[1]
