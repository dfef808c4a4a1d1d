"""Asks the runtime for rows of Airflow's tables, and turns what is stored into Python's values."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from datetime import date, datetime, time, timedelta
from enum import Enum
from typing import Any, TypeVar

from msgspec import msgpack
from msgspec.structs import replace

from runtime.sdk import codec, masking
from runtime.sdk.connection import Connection
from runtime.sdk.model.context import current_context
from runtime.sdk.protocol import Channel, GetXCom, ReadTables, Request, current_channel
from runtime.sdk.support import outside
from runtime.sdk.support.dates import to_moment, to_pendulum
from runtime.sdk.variable import Variable
from runtime.stores.airflow.tables import VIEWS, Kind, look_up

T = TypeVar("T")


def channel() -> Channel:
    if found := current_channel.get(None) or outside.channel():
        return found
    raise RuntimeError(
        "Airflow's tables can be reached only from a task, a callback or a DAG file that runtime "
        "loads. Elsewhere, use runtime.Client."
    )


def ask(request: Request[T]) -> T:
    return channel().ask_blocking(request)


def fetch(request: ReadTables) -> list[tuple[Any, ...]]:
    if (context := current_context.get(None)) is not None and context.runtime.workload.task_id:
        own = context.runtime.workload
        place = own.run.key, own.task_id or "", own.map_index
        request = replace(request, pushed=[(*place, key) for key in list(context.runtime.pushed)])
    return msgpack.decode(ask(request), type=list[tuple[Any, ...]])


def stored(value: Any) -> Any:
    """A value as it is compared in a query. Times are seconds, and UTC unless they say."""
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, date):
        return to_moment(
            value if isinstance(value, datetime) else datetime.combine(value, time()), "UTC"
        )
    for plain in (bool, int, float, str):
        if isinstance(value, plain):
            return plain(value)
    if value is not None:
        raise TypeError(f"A query cannot compare with the {type(value).__name__} {value!r:.80}.")
    return None


def moment(value: date | str | None) -> float | None:
    found: float | None = to_moment(value, "UTC") if isinstance(value, str) else stored(value)
    return found


def xcom_at(dag_id: str, run_id: str, task_id: str, map_index: int | str, key: str) -> Any:
    context, index, data = current_context.get(None), int(map_index), None
    if context is not None:
        data = context.runtime.own_push(dag_id, run_id, task_id, index, key)
    data = data or ask(GetXCom(task_id, key, index, dag_id, run_id))
    return data and (context.runtime.decode(data) if context is not None else codec.decode(data))


def _secret(address: str) -> str | None:
    field, name = address.split("\n", 1)
    value: str | None = (
        Variable.get(name) if field == "val" else getattr(Connection.get(name), field)
    )
    return value


DECODERS: dict[Kind, Callable[[Any], Any]] = {
    "flag": bool,
    "moment": lambda seconds: to_pendulum(float(seconds)),
    "conf": masking.conf_of_another_run,
    "secret": _secret,
    "xcom": lambda address: xcom_at(*address.split("\n", 4)),
}


def rows(cls: type[T], among: dict[str, Any], **options: Any) -> list[T]:
    """Each value of `among` is one value or several. None does not narrow the choice."""
    table: str = cls.stored_in  # type: ignore[attr-defined]
    wanted = {
        name: [stored(each) for each in (value if _is_several(value) else [value])]
        for name, value in among.items()
        if value is not None
    }
    columns, found = VIEWS[table].columns.items(), []
    for values in fetch(look_up(table, wanted, **options)):
        found.append(row := object.__new__(cls))
        for (name, column), value in zip(columns, values, strict=True):
            if column.kind != "xcom":  # That is read when it is used.
                decode = None if value is None else DECODERS.get(column.kind)
                vars(row)[name] = decode(value) if decode else value
    return found


def _is_several(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)
