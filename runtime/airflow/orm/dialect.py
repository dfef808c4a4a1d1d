"""A SQLAlchemy dialect whose database is the runtime: each query becomes one request."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, NoReturn

import sqlalchemy as sa
from sqlalchemy.engine.default import DefaultDialect
from sqlalchemy.sql import operators
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.expression import BinaryExpression, BindParameter, BooleanClauseList

from runtime.airflow.orm.reading import DECODERS, channel, fetch, stored
from runtime.airflow.refused import Unsupported
from runtime.airflow.unsupported import DATABASE, READ_ONLY, refusal
from runtime.sdk.protocol import ReadTables, Scope
from runtime.stores.airflow.tables import SCOPED, VIEWS

_Fixed = dict[str, dict[str, list[str]]]


class _Compiler(SQLCompiler):
    """Writes the SQL that the runtime takes, and notes which runs each table is needed for."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._fixed: list[_Fixed] = [{}]
        self.uses: dict[str, list[Scope]] = defaultdict(list)
        super().__init__(*args, **kwargs)

    @property
    def width(self) -> int:
        return len(self._result_columns)

    def visit_select(self, select: Any, **kwargs: Any) -> Any:
        self._fixed.append(_fixed_by(select.whereclause))
        try:
            return super().visit_select(select, **kwargs)
        finally:
            self._fixed.pop()

    def visit_table(self, table: Any, **kwargs: Any) -> Any:
        if table.name not in VIEWS:
            raise Unsupported(refusal(f"The table {table.name!r}", DATABASE))
        if kwargs.get("asfrom"):
            # Under another name, the conditions on the table's own are not about it.
            aliased = getattr(kwargs.get("enclosing_alias"), "element", None)
            fixed = {} if isinstance(aliased, sa.Table) else self._fixed[-1]
            self.uses[table.name].append(Scope(**fixed.get(table.name, {})))
        return super().visit_table(table, **kwargs)

    def visit_textclause(self, clause: Any, **kwargs: Any) -> Any:
        """Text may order by a name. More than that would compare dates that here are numbers."""
        if not re.fullmatch(r"(?i)[\w.*]+( asc| desc)?", clause.text) or clause is self.statement:
            raise Unsupported(refusal(f"The SQL text {clause.text!r:.80}", DATABASE))
        return super().visit_textclause(clause, **kwargs)

    def visit_now_func(self, function: Any, **kwargs: Any) -> Any:
        return self.process(sa.literal(channel().now()), **kwargs)

    visit_current_timestamp_func = visit_now_func

    def for_update_clause(self, select: Any, **kwargs: Any) -> str:
        return ""  # Nothing can be written, so nothing needs a lock.

    def _refuse_write(self, statement: Any, **kwargs: Any) -> NoReturn:
        raise Unsupported(refusal(f"Changing the table {statement.table.name!r}", READ_ONLY))

    visit_insert = visit_update = visit_delete = _refuse_write


def _fixed_by(where: Any) -> _Fixed:
    """By table and column, the only values that the conditions let through."""
    fixed: _Fixed = defaultdict(dict)
    for condition in _all_of(where):
        column, given = condition.left, condition.right
        table = getattr(column, "table", None)
        is_plain = isinstance(given, BindParameter) and given.unique  # No `params()` changes it.
        if is_plain and isinstance(table, sa.Table) and column.name in SCOPED:
            values = given.value if condition.operator is operators.in_op else [given.value]
            if all(isinstance(value, str) for value in values or [None]):
                fixed[table.name][column.name] = [stored(value) for value in values or ()]
    return fixed


def _all_of(where: Any) -> Iterator[Any]:
    if isinstance(where, BooleanClauseList) and where.operator is operators.and_:
        for clause in where.clauses:
            yield from _all_of(clause)
    elif isinstance(where, BinaryExpression) and where.operator in (operators.eq, operators.in_op):
        yield where


class _Cursor:
    """Holds one answer. It is the connection too, since there is no transaction to keep."""

    rowcount, arraysize = -1, 1
    description: list[tuple[Any, ...]] | None = None

    def __init__(self) -> None:
        self.rows: Iterator[tuple[Any, ...]] = iter(())

    def cursor(self) -> _Cursor:
        return _Cursor()

    def fetchone(self) -> tuple[Any, ...] | None:
        return next(self.rows, None)

    def fetchmany(self, size: int = 1) -> list[tuple[Any, ...]]:
        return [row for _, row in zip(range(size), self.rows, strict=False)]

    def fetchall(self) -> list[tuple[Any, ...]]:
        return list(self.rows)

    def close(self) -> None:
        """There is nothing to release."""

    commit = rollback = close


def _decoding(decode: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: None if value is None else decode(value)


class _Moment(sa.DateTime):
    """Seconds since 1970. SQLAlchemy keeps an interval as a time with no zone."""

    def result_processor(self, dialect: Any, coltype: Any) -> Any:
        decode = DECODERS["moment"]
        return _decoding(decode if self.timezone else lambda value: decode(value).naive())


class _Flag(sa.Boolean):
    """SQLite answers with 0 and 1."""

    def result_processor(self, dialect: Any, coltype: Any) -> Any:
        return _decoding(bool)


class Dialect(DefaultDialect):
    """Sends each statement with its values apart from its text."""

    name = driver = "runtime"
    statement_compiler = _Compiler
    colspecs = {sa.DateTime: _Moment, sa.Boolean: _Flag}  # noqa: RUF012
    supports_native_boolean = tuple_in_values = True
    supports_statement_cache = False  # The scopes follow from a statement's values.
    max_identifier_length = 50

    def do_execute(self, cursor: Any, statement: str, parameters: Any, context: Any = None) -> None:
        compiled = context.compiled
        if not isinstance(compiled, _Compiler):
            raise Unsupported(refusal(f"The SQL text {statement!r:.80}", DATABASE))
        scopes = {table: uses[0] for table, uses in compiled.uses.items() if len(uses) == 1}
        cursor.rows = iter(fetch(ReadTables(statement, list(map(stored, parameters)), scopes)))
        cursor.description = [(f"column_{at}", *[None] * 6) for at in range(compiled.width)]


def make_engine() -> Any:
    driver = SimpleNamespace(paramstyle="qmark", Error=type("Error", (Exception,), {}))
    dialect = Dialect(dbapi=driver)
    pool = sa.pool.NullPool(_Cursor, dialect=dialect)
    return sa.engine.Engine(pool, dialect, sa.engine.make_url("runtime://"))
