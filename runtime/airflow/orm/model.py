"""What makes one of our classes stand for a table in a query, with SQLAlchemy imported late."""

from __future__ import annotations

import importlib.util
from typing import TYPE_CHECKING, Any

from runtime.airflow.refused import Refused
from runtime.stores.airflow.tables import VIEWS

_RELATIONS = {
    "dag_run": "_state task_instances dag_model",
    "task_instance": "dag_run dag_model",
    "xcom": "dag_run",
    "dag": "tags",
}
_LACKING = {
    "dag_run": "clear_number creating_job_id dag_hash last_scheduling_decision note updated_at",
    "task_instance": """custom_operator_name executor executor_config external_executor_id hostname
        job_id max_tries note operator pid pool pool_slots priority_weight queue queued_by_job_id
        queued_dttm rendered_map_index trigger_id unixname updated_at""",
    "dag": """has_import_errors last_expired last_parsed_time last_pickled last_scheduler_run
        max_active_runs max_active_tasks next_dagrun_data_interval_end
        next_dagrun_data_interval_start timetable_description""",
    "connection": "id is_encrypted is_extra_encrypted",
    "variable": "id is_encrypted",
}
"""Airflow's columns that a file may name, but that no query can use."""

_IN_QUERIES = {
    table: frozenset(
        (*view.columns, *f"{_RELATIONS.get(table, '')} {_LACKING.get(table, '')}".split())
    )
    for table, view in VIEWS.items()
}


class _NoColumn(Refused):
    """Any comparison fails, since a False in its place would be a filter that finds nothing."""

    __eq__ = __ne__ = Refused._refuse
    __hash__ = Refused.__hash__


class Model(type):
    """On a class that sets `stored_in`, the name of a column gives the column, for a query.

    Its instances are not affected, so the class can be the context's `ti` too.
    """

    if not TYPE_CHECKING:  # A type checker would take any attribute to exist.

        def __getattribute__(cls, name: str) -> Any:
            table = _table_of(cls)
            if table and name in _IN_QUERIES[table]:
                return _column(cls, table, name)
            return super().__getattribute__(name)

    def __clause_element__(cls) -> Any:
        """SQLAlchemy asks this of whatever it is to select from."""
        from runtime.airflow.orm.mapped import entity

        return entity(cls.stored_in)  # type: ignore[attr-defined]

    def __instancecheck__(cls, value: object) -> bool:
        table = _table_of(cls)
        is_row = bool(table) and getattr(type(value), "stored_in", None) == table
        return is_row or super().__instancecheck__(value)


def _table_of(cls: type) -> str | None:
    table: str | None = type.__getattribute__(cls, "__dict__").get("stored_in")
    return table


def _column(cls: type, table: str, name: str) -> Any:
    if name in _LACKING.get(table, "").split():
        return _NoColumn(f"A query of {cls.__name__}.{name}", "airflow.utils.db")
    if importlib.util.find_spec("sqlalchemy") is None:
        return _NoColumn(f"{cls.__name__}.{name} without SQLAlchemy", "airflow.utils.session")
    from runtime.airflow.orm.mapped import column

    return column(table, name)
