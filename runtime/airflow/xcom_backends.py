"""`[core] xcom_backend`: a team's class that decides what is stored for each XCom."""

from __future__ import annotations

from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from runtime.airflow.context import determine_kwargs
from runtime.airflow.orm.xcoms import XCom

if TYPE_CHECKING:
    from runtime.sdk.model.task_runtime import TaskRuntime


class BaseXCom(XCom):
    """What backends derive from. It changes nothing, since we encode what they give."""

    stored_in = "xcom"

    @staticmethod
    def serialize_value(value: Any, **address: Any) -> Any:
        return value

    @staticmethod
    def deserialize_value(result: Any) -> Any:
        return result.value


class Converter:
    """Calls a backend as Airflow does, for a task's runtime."""

    def __init__(self, backend: Any) -> None:
        if not (isinstance(backend, type) and issubclass(backend, BaseXCom)):
            raise ValueError("name a subclass of BaseXCom")
        self._backend = backend

    def to_stored(self, runtime: TaskRuntime, key: str, value: Any) -> Any:
        workload, serialize = runtime.workload, self._backend.serialize_value
        offered = {
            "value": value,
            "key": key,
            "dag_id": workload.run.dag_id,
            "run_id": workload.run.run_id,
            "task_id": workload.task_id,
            "map_index": workload.map_index,
        }
        return serialize(**determine_kwargs(serialize, (), offered))  # Older ones take only some.

    def from_stored(self, stored: Any) -> Any:
        return self._backend.deserialize_value(SimpleNamespace(value=stored))
