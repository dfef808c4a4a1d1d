"""The columns of Airflow's tables that we have, and the SQL that makes each from our own."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, Literal, NamedTuple

from runtime.sdk.protocol import ReadTables, Scope

Kind = Literal["text", "number", "flag", "moment", "seconds", "conf", "secret", "xcom"]

SUBDAG_OF = "SubDAG of "
"""How a SubDAG's schedule is described. Its parent's id follows."""


class Column(NamedTuple):
    """`sql` reads a run as `r`, a task instance as `t`, an XCom as `x` and a DAG as `d`."""

    kind: Kind
    sql: str = ""


class View(NamedTuple):
    """One of Airflow's tables."""

    key: tuple[str, ...]
    columns: dict[str, Column]


def _state(row: str) -> Column:
    """Airflow has no cancelled work, and no name for the state before the first."""
    cases = "WHEN 'cancelled' THEN 'failed' WHEN 'none' THEN NULL"
    return Column("text", f"CASE {row}.state {cases} ELSE {row}.state END")


def _joined(*parts: str) -> str:
    """An address in one text. No name can hold a line break."""
    return " || '\n' || ".join(parts)


_OF_THE_RUN = {
    "dag_id": Column("text", "r.dag_id"),
    "run_id": Column("text", "r.run_id"),
    "execution_date": Column("moment", "r.logical_date"),
    "logical_date": Column("moment", "r.logical_date"),
}
_IS_SUBDAG = f"d.schedule LIKE '{SUBDAG_OF}%'"
_SCHEDULE = f"CASE WHEN d.schedule NOT IN ('', 'None') AND NOT {_IS_SUBDAG} THEN d.schedule END"

VIEWS = {
    "dag_run": View(
        ("id",),
        {
            "id": Column("number", "r.id"),
            **_OF_THE_RUN,
            "state": _state("r"),
            "run_type": Column(
                "text", "CASE r.kind WHEN 'asset_triggered' THEN '{by_assets}' ELSE r.kind END"
            ),
            "external_trigger": Column("flag", "r.kind = 'manual'"),
            "conf": Column("conf", "r.conf"),
            "queued_at": Column("moment", "r.created_at"),
            "run_after": Column("moment", "r.run_after"),
            "partition_key": Column("text", "r.partition_key"),
            "partition_date": Column("moment", "r.partition_date"),
            "start_date": Column("moment", "r.started_at"),
            "end_date": Column("moment", "r.ended_at"),
            "data_interval_start": Column("moment", "r.interval_start"),
            "data_interval_end": Column("moment", "r.interval_end"),
        },
    ),
    "task_instance": View(
        ("dag_id", "task_id", "run_id", "map_index"),
        {
            **_OF_THE_RUN,
            "task_id": Column("text", "t.task_id"),
            "map_index": Column("number", "t.map_index"),
            "state": _state("t"),
            "try_number": Column("number", "t.try_number"),
            "start_date": Column("moment", "t.started_at"),
            "end_date": Column("moment", "t.ended_at"),
            "duration": Column("seconds", "t.ended_at - t.started_at"),
        },
    ),
    "xcom": View(
        ("dag_run_id", "task_id", "map_index", "key"),
        {
            "dag_run_id": Column("number", "r.id"),
            **_OF_THE_RUN,
            "task_id": Column("text", "x.task_id"),
            "map_index": Column("number", "x.map_index"),
            "key": Column("text", 'x."key"'),
            "timestamp": Column("moment", "coalesce(t.ended_at, t.started_at, r.created_at)"),
            # Values may be large or in object storage, so only their addresses are read.
            "value": Column(
                "xcom",
                _joined(
                    "r.dag_id", "r.run_id", "x.task_id", "CAST(x.map_index AS text)", 'x."key"'
                ),
            ),
        },
    ),
    "dag": View(
        ("dag_id",),
        {
            "dag_id": Column("text", "d.dag_id"),
            "is_paused": Column("flag", "d.paused"),
            "is_active": Column("flag", "NOT d.retired"),
            "is_stale": Column("flag", "d.retired"),
            "is_subdag": Column("flag", _IS_SUBDAG),
            "root_dag_id": Column(
                "text", f"CASE WHEN {_IS_SUBDAG} THEN substr(d.schedule, {len(SUBDAG_OF) + 1}) END"
            ),
            "fileloc": Column("text", "d.file"),
            "owners": Column("text", "d.owner"),
            "description": Column("text", "d.description"),
            "schedule_interval": Column("text", _SCHEDULE),
            "timetable_summary": Column("text", _SCHEDULE),
            "next_dagrun": Column("moment", "d.next_logical_date"),
            "next_dagrun_create_after": Column("moment", "d.next_run_after"),
        },
    ),
    "dag_tag": View(
        ("name", "dag_id"), {"name": Column("text", "g.name"), "dag_id": Column("text", "g.dag_id")}
    ),
    # A secret's column holds its address. The value is asked for as ever, and so is masked.
    "connection": View(
        ("conn_id",),
        {
            **dict.fromkeys(
                ("conn_id", "conn_type", "description", "host", "login", "schema"), Column("text")
            ),
            "port": Column("number"),
            "password": Column("secret"),
            "extra": Column("secret"),
        },
    ),
    "variable": View(
        ("key",), {"key": Column("text"), "description": Column("text"), "val": Column("secret")}
    ),
}

ENCRYPTED = frozenset({"connection", "variable"})
SCOPED = ("dag_id", "run_id", "state")
"""The columns that a `Scope` can fix."""

VARIABLE_KEYS = ReadTables('SELECT "key" FROM variable ORDER BY 1')


def look_up(
    table: str,
    among: Mapping[str, Collection[Any]],
    *,
    order: Collection[str] = (),
    since: float | None = None,
    until: float | None = None,
    last: int | None = None,
) -> ReadTables:
    """Whole rows whose columns are among the values, and whose logical date is in the span.

    With `last`, only so many, from the end of the order backwards.
    """
    conditions, args = ["1 = 1"], list[Any]()
    for column, values in among.items():
        given = [value for value in values if value is not None]
        options = [f'"{column}" IN ({", ".join("?" * len(given))})' if given else "1 = 0"]
        options += [f'"{column}" IS NULL'] * (len(given) < len(values))
        conditions.append(f"({' OR '.join(options)})")
        args += given
    for condition, moment in (("logical_date >= ?", since), ("logical_date <= ?", until)):
        if moment is not None:
            conditions.append(condition)
            args.append(moment)
    by = ", ".join(f'"{name}"{" DESC" if last else ""}' for name in order or VIEWS[table].key)
    sql = f"SELECT * FROM {table} WHERE {' AND '.join(conditions)} ORDER BY {by}"
    scope = {name: list(among[name]) for name in SCOPED if None not in among.get(name, [None])}
    return ReadTables(f"{sql} LIMIT {last}" if last else sql, args, {table: Scope(**scope)})
