"""Sensors that wait on a database: for a query's answer, or for a PostgreSQL NOTIFY."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection, Sequence
from typing import Any, ClassVar

from runtime.sdk.connection import Connection
from runtime.sdk.exceptions import AirflowException, ArgumentError
from runtime.sdk.model.context import Context
from runtime.sdk.sensors.base import DeferrableSensor, EventSensor
from runtime.sdk.support.awaiting import is_async_callable
from runtime.triggers.sql import PostgresNotifyTrigger, SqlTrigger, holds
from runtime.triggers.sql_client import Parameters, Rows, run_sql


class SqlSensor(DeferrableSensor):
    """Waits until a query's first cell is not null, false, zero or empty.

    `selector` takes another value from the first row, `success` judges the value instead, and a
    true `failure` fails the task.
    """

    template_fields: Collection[str] = ("sql", "parameters")
    template_ext: Sequence[str] = (".sql", ".hql")
    template_fields_renderers: ClassVar[dict[str, str]] = {"sql": "sql"}
    has_standard_sql = True
    prefers_trigger = False

    def __init__(
        self,
        *,
        conn_id: str,
        sql: str,
        parameters: Parameters = None,
        success: Callable[[Any], bool] | None = None,
        failure: Callable[[Any], bool] | None = None,
        selector: Callable[[tuple[Any, ...]], Any] | None = None,
        fail_on_empty: bool = False,
        **kwargs: Any,
    ) -> None:
        for name, given in {"success": success, "failure": failure, "selector": selector}.items():
            if given is not None and (not callable(given) or is_async_callable(given)):
                raise ArgumentError(f"{name} must be a plain function, not {given!r}.")
        super().__init__(**kwargs)
        self.conn_id = conn_id
        self.sql = sql
        self.parameters = parameters
        self.success = success
        self.failure = failure
        self.selector = selector
        self.fail_on_empty = fail_on_empty

    async def check(self, context: Context) -> bool:
        connection = await Connection.aget(self.conn_id)
        rows = await run_sql(connection.to_data(), self.sql, self.parameters)
        if not rows and self.fail_on_empty:
            raise AirflowException("The query gave no rows, and fail_on_empty is set.")
        if rows and self._has_functions():
            return await asyncio.to_thread(self._judge, rows)
        return holds(rows)

    async def trigger(self, context: Context) -> SqlTrigger | None:
        if self.fail_on_empty or self._has_functions():
            return None
        return SqlTrigger(self.conn_id, self.sql, self.parameters, self.poke_interval)

    def _has_functions(self) -> bool:
        return bool(self.success or self.failure or self.selector)

    def _judge(self, rows: Rows) -> bool:
        value = self.selector(rows[0]) if self.selector else rows[0][0]
        if self.failure and self.failure(value):
            raise AirflowException(f"The query gave {value!r}, which `failure` rejects.")
        return self.success(value) if self.success else holds([(value,)])


class PostgresNotifySensor(EventSensor):
    """Waits for a NOTIFY, and gives its text. See `PostgresNotifyTrigger` for the arguments."""

    template_fields: Collection[str] = ("channel", "payload", "sql", "parameters")
    template_ext: Sequence[str] = (".sql",)
    template_fields_renderers: ClassVar[dict[str, str]] = {"sql": "sql"}
    has_standard_sql = True

    def __init__(
        self,
        *,
        conn_id: str,
        channel: str,
        payload: str | None = None,
        sql: str | None = None,
        parameters: Parameters = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.conn_id = conn_id
        self.channel = channel
        self.payload = payload
        self.sql = sql
        self.parameters = parameters

    def trigger(self, context: Context) -> PostgresNotifyTrigger:
        payload = None if self.payload is None else str(self.payload)  # It may render as a number.
        return PostgresNotifyTrigger(self.conn_id, self.channel, payload, self.sql, self.parameters)
