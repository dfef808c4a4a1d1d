"""How a command reaches the operations: on the database or, inside a task, through the leader."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Concatenate, ParamSpec, Protocol, TypeVar, cast

from msgspec import msgpack

from runtime.cli.options import connected_to_show
from runtime.errors import NotFound, NotRunning
from runtime.operations import Operations
from runtime.operations.as_airflow.calls import OFFERED, name_of, types_of
from runtime.processes.child_socket import is_child_of_task, join_task
from runtime.sdk import protocol
from runtime.sdk.connection import from_environment_connection
from runtime.sdk.support.semantics import BY_AIRFLOW_VERSION, Semantics
from runtime.sdk.variable import from_environment_variable
from runtime.session.secret_resolver import SecretResolver
from runtime.triggers.host import ConnectionData

P = ParamSpec("P")
T = TypeVar("T")
Function = Callable[Concatenate[Operations, P], Awaitable[T]]


class Line(Protocol):
    """Variables and connections are read as a task reads them: from wherever they are kept."""

    major: int

    async def call(self, function: Function[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...

    async def variable(self, key: str) -> str | None: ...

    async def set_variable(self, key: str, value: str | None, description: str | None) -> None:
        """With no value it is deleted, if it is there."""

    async def connection(self, conn_id: str) -> ConnectionData | None: ...


class ToStore:
    """The line of a command that has the database."""

    def __init__(self, operations: Operations, major: int) -> None:
        self.operations, self.major = operations, major
        self._semantics = BY_AIRFLOW_VERSION[major]
        self._secrets = SecretResolver(
            operations.settings.secrets_backend, operations.session.vault
        )

    async def call(self, function: Function[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        assert name_of(function) in OFFERED  # Or the command would work only outside a task.
        return await function(self.operations, *args, **kwargs)

    async def variable(self, key: str) -> str | None:
        return await self._secrets.variable(key, self._semantics)

    async def set_variable(self, key: str, value: str | None, description: str | None) -> None:
        if value is not None:
            return await self.operations.set_variable(key, value, description)
        with suppress(NotFound):
            await self.operations.delete_variable(key)

    async def connection(self, conn_id: str) -> ConnectionData | None:
        return await self._secrets.connection(conn_id, self._semantics)


class ThroughTask:
    """The line of a command that a task has started, which is the task's own channel."""

    def __init__(self, channel: protocol.Channel, semantics: Semantics) -> None:
        self.major: int = semantics.airflow or 3
        self._channel, self._semantics = channel, semantics

    async def call(self, function: Function[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        given = inspect.signature(function).bind(cast(Operations, None), *args, **kwargs)
        _, *arguments = given.arguments.items()
        request = protocol.CallOperation(name_of(function), msgpack.encode(dict(arguments)))
        answer = await self._channel.ask(request)
        return cast(T, msgpack.decode(answer, type=types_of(function)["return"]))

    async def variable(self, key: str) -> str | None:
        own = from_environment_variable(key, self._semantics)
        return await self._channel.ask(protocol.GetVariable(key)) if own is None else own

    async def set_variable(self, key: str, value: str | None, description: str | None) -> None:
        await self._channel.ask(protocol.SetVariable(key, value, description))

    async def connection(self, conn_id: str) -> ConnectionData | None:
        own = from_environment_connection(conn_id, self._semantics)
        return own or await self._channel.ask(protocol.GetConnection(conn_id))


@asynccontextmanager
async def open_line(db: str | None) -> AsyncIterator[Line]:
    if db is None and is_child_of_task():
        source, channel = join_task()
        if channel is None:
            raise NotRunning("The task that started this command has ended.")
        yield ThroughTask(channel, source.semantics)
        return
    async with connected_to_show(db) as client:
        yield ToStore(client, await client.airflow_version())
