"""Maps the rows' classes to Airflow's tables, so that SQLAlchemy's own ORM makes the queries."""

from __future__ import annotations

import types
from typing import Any

import sqlalchemy as sa
from sqlalchemy import orm

from runtime.airflow.connection import Connection, Variable
from runtime.airflow.orm.dialect import make_engine
from runtime.airflow.orm.reading import DECODERS, moment
from runtime.airflow.orm.rows import DagModel, DagTag, StoredRun, StoredTask
from runtime.airflow.orm.xcoms import XCom
from runtime.airflow.refused import Unsupported
from runtime.airflow.unsupported import refusal
from runtime.stores.airflow.tables import VIEWS, Kind

_FOR_QUERIES = "{}_in_queries"
"""The mapped name of what a row gives by a property, which works after its session has closed."""


class _Date(sa.TypeDecorator):
    """A moment, which may be compared with text too."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Any) -> float | None:
        return moment(value)


class _Encoded(sa.TypeDecorator):
    """A value that can be selected, but that the database cannot look into."""

    impl = sa.types.NullType
    cache_ok = True

    def __init__(self, kind: Kind, name: str) -> None:
        super().__init__()
        self.kind, self.name = kind, name

    class Comparator(sa.TypeDecorator.Comparator):
        """Refuses each condition, which would be about the stored form."""

        def operate(self, operator: Any, *others: Any, **kwargs: Any) -> Any:
            if others and all(isinstance(other, sa.Column) for other in others):
                return super().operate(operator, *others, **kwargs)  # SQLAlchemy's bookkeeping.
            what = f"A condition or an order on {self.type.name}"
            raise Unsupported(refusal(what, "It is stored encoded. Filter the rows in Python."))

    comparator_factory = Comparator

    def process_result_value(self, value: Any, dialect: Any) -> Any:
        decode = None if value is None else DECODERS.get(self.kind)
        return decode(value) if decode else value


_TYPES: dict[Kind, Any] = {
    "text": sa.String,
    "number": sa.Integer,
    "flag": sa.Boolean,
    "moment": _Date,
    "seconds": sa.Float,
}
_registry = orm.registry()
_TABLES = {
    table: sa.Table(
        table,
        _registry.metadata,
        *(
            sa.Column(name, _TYPES.get(kind) or _Encoded(kind, name), primary_key=name in view.key)
            for name, (kind, _) in view.columns.items()
        ),
    )
    for table, view in VIEWS.items()
}
CLASSES: dict[str, type] = {
    cls.stored_in: types.new_class(cls.__name__, (cls,))
    for cls in (Connection, DagModel, DagTag, StoredRun, StoredTask, Variable, XCom)
}


def _link(child: str, parent: str, **columns: str) -> None:
    theirs = [_TABLES[parent].c[name] for name in columns.values()]
    _TABLES[child].append_constraint(sa.ForeignKeyConstraint(list(columns), theirs))


def _related(table: str) -> Any:
    return orm.relationship(CLASSES[table], viewonly=True)


def _map() -> None:
    _link("task_instance", "dag_run", dag_id="dag_id", run_id="run_id")
    _link("xcom", "dag_run", dag_run_id="id")
    for child in ("dag_run", "task_instance", "dag_tag"):
        _link(child, "dag", dag_id="dag_id")
    further = {
        "dag_run": {"task_instances": _related("task_instance"), "dag_model": _related("dag")},
        "task_instance": {"dag_run": _related("dag_run"), "dag_model": _related("dag")},
        "xcom": {"dag_run": _related("dag_run"), "value": orm.deferred(_TABLES["xcom"].c.value)},
        "dag": {"tags": _related("dag_tag")},
    }
    for table, cls in CLASSES.items():
        named = {_FOR_QUERIES.format(name): each for name, each in further.get(table, {}).items()}
        _registry.map_imperatively(cls, _TABLES[table], properties=named)
    _registry.configure()


_map()
_engine = make_engine()


def column(table: str, name: str) -> Any:
    cls, name = CLASSES[table], name.lstrip("_")  # Airflow has DagRun.state as `_state` too.
    special = _FOR_QUERIES.format(name)
    return getattr(cls, special if hasattr(cls, special) else name)


def entity(table: str) -> Any:
    mapper: Any = sa.inspect(CLASSES[table])
    return mapper.__clause_element__()


def open_session() -> Any:
    return orm.Session(_engine, autoflush=False, expire_on_commit=False)
