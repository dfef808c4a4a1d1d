"""`SQLOperator`: statements on a SQLite or PostgreSQL connection, run on the event loop."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, ClassVar

from runtime.sdk.connection import Connection
from runtime.sdk.model.context import Context
from runtime.sdk.model.operator import BaseOperator
from runtime.triggers.sql_client import Parameters, Rows, run_sql


class SQLOperator(BaseOperator):
    """Runs text, a `.sql` file or a list of them in one transaction, with `parameters` bound.

    The rows of the last statement, as tuples, are the task's XCom.
    """

    template_fields: Collection[str] = ("sql", "parameters", "conn_id")
    template_fields_renderers: ClassVar[dict[str, str]] = {"sql": "sql", "parameters": "json"}
    template_ext: Sequence[str] = (".sql",)

    has_standard_sql = True
    """Tells the `quote` filter that a backslash in a string is only a backslash."""

    def __init__(
        self,
        *,
        conn_id: str,
        sql: str | Sequence[str],
        parameters: Parameters = None,
        autocommit: bool = False,
        split_statements: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.conn_id = conn_id
        self.sql = sql
        self.parameters = parameters
        self.autocommit = autocommit
        self.split_statements = split_statements

    async def execute(self, context: Context) -> Rows:
        connection = await Connection.aget(self.conn_id)
        return await run_sql(
            connection.to_data(),
            self.sql,
            self.parameters,
            autocommit=self.autocommit,
            split=self.split_statements,
        )
