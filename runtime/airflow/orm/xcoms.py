"""Airflow's `XCom`: a row of that table, and its class methods for reading values."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime
from typing import Any, NoReturn

from runtime.airflow.orm.model import Model
from runtime.airflow.orm.reading import moment, rows, xcom_at
from runtime.airflow.orm.rows import Names, RunMethods, StoredRun, TaskInstanceKey
from runtime.airflow.orm.session import Session
from runtime.airflow.refused import Unsupported
from runtime.airflow.unsupported import READ_ONLY, LeavesOut, refusal
from runtime.sdk.model.context import current_context
from runtime.sdk.spec import RETURN_KEY


class XCom(LeavesOut, metaclass=Model):
    """One value that a task left. The value itself is fetched when it is used."""

    stored_in = "xcom"
    XCOM_RETURN_KEY = RETURN_KEY
    dag_id: str
    run_id: str
    task_id: str
    map_index: int
    key: str

    @property
    def value(self) -> Any:
        return xcom_at(self.dag_id, self.run_id, self.task_id, self.map_index, self.key)

    @property
    def dag_run(self) -> StoredRun:
        return RunMethods.find(self.dag_id, self.run_id)[0]

    @staticmethod
    def get_one(
        execution_date: datetime | None = None,
        key: str | None = None,
        task_id: str | None = None,
        dag_id: str | None = None,
        include_prior_dates: bool = False,
        session: object = None,
        *,
        run_id: str | None = None,
        map_index: int | None = None,
    ) -> Any:
        """The latest value that fits."""
        own = None if (context := current_context.get(None)) is None else context.runtime
        if own and key and (data := own.own_push(dag_id, run_id, task_id, map_index, key)):
            return own.decode(data)
        among: dict[str, Any] = {"dag_id": dag_id, "task_id": task_id, "key": key or None}
        among["map_index"], until = map_index, None
        if include_prior_dates:
            until = moment(_date_of(dag_id, run_id, execution_date))
        if until is None:
            among |= _one_run(run_id, execution_date)
        found = rows(XCom, among, order=("logical_date", "timestamp"), until=until, last=1)
        return found[0].value if found else None

    @staticmethod
    def get_value(*, ti_key: TaskInstanceKey, key: str, session: object = None) -> Any:
        dag_id, task_id, run_id, _, index = ti_key
        return xcom_at(dag_id, run_id, task_id, index, key)

    @staticmethod
    def get_many(
        execution_date: datetime | None = None,
        key: str | None = None,
        task_ids: Names = None,
        dag_ids: Names = None,
        map_indexes: int | Iterable[int] | None = None,
        include_prior_dates: bool = False,
        limit: int | None = None,
        session: Session | None = None,
        *,
        run_id: str | None = None,
    ) -> Any:
        """A query, with the latest first."""
        model: Any = XCom
        among = {"key": key or None, "task_id": task_ids, "dag_id": dag_ids}
        query, run = (session or Session()).query(model), _one_run(run_id, execution_date)
        if include_prior_dates and (date := _date_of(dag_ids, run_id, execution_date)):
            query, run = query.filter(model.logical_date <= date), {}
        for name, given in (among | run | {"map_index": map_indexes}).items():
            if given is not None:
                values = [given] if isinstance(given, str | int | datetime) else list(given)
                query = query.filter(getattr(model, name).in_(values))
        query = query.order_by(model.logical_date.desc(), model.timestamp.desc())
        return query.limit(limit) if limit else query

    @staticmethod
    def set(*args: Any, **kwargs: Any) -> NoReturn:
        raise Unsupported(refusal("Changing XComs from outside their task", READ_ONLY))

    clear = delete = set


XCom.__name__ = "BaseXCom"  # As in Airflow 2. DAGs that clean its tables name a task after each.


def _one_run(run_id: str | None, date: datetime | None) -> dict[str, Any]:
    if (run_id is None) == (date is None):
        raise ValueError("Give either run_id or execution_date, to say whose XComs to read.")
    return {"run_id": run_id, "logical_date": date}


def _date_of(dag_id: Names, run_id: str | None, date: datetime | None) -> datetime | None:
    runs = RunMethods.find(dag_id, run_id) if run_id else []
    return runs[0].logical_date if runs else date
