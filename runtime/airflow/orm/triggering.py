"""`trigger_dag` and the local API client: they start a run from inside a task or a callback."""

from __future__ import annotations

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from runtime.airflow.lookup import value_of
from runtime.airflow.orm.reading import ask, channel, moment
from runtime.airflow.orm.rows import DagModel, RunMethods, StoredRun
from runtime.airflow.refused import Refused
from runtime.sdk import codec
from runtime.sdk.protocol import StartRun
from runtime.sdk.support.dates import to_pendulum

_SHOWN = """conf dag_id data_interval_start data_interval_end end_date external_trigger logical_date
    run_type start_date state"""


def trigger_dag(
    dag_id: str,
    run_id: str | None = None,
    conf: Mapping[str, Any] | str | None = None,
    execution_date: datetime | None = None,
    replace_microseconds: bool = True,
    session: object = None,
    *,
    logical_date: datetime | None = None,
    triggered_by: object = None,
) -> StoredRun:
    """The audit trail names the calling run, whatever `triggered_by` says."""
    if DagModel.get_dagmodel(dag_id) is None:
        raise value_of("airflow.exceptions", "DagNotFound")(f"There is no DAG {dag_id!r}.")
    date = execution_date or logical_date or to_pendulum(channel().now())
    if date.tzinfo is None:
        raise ValueError(f"The date {date} of the run has no time zone. Give it one.")
    date = date.replace(microsecond=0) if replace_microseconds else date
    run_id = run_id or f"manual__{to_pendulum(date.timestamp()).isoformat()}"
    conf = json.loads(conf) if conf and isinstance(conf, str) else conf
    is_taken = RunMethods.find(dag_id, execution_date=date)
    if is_taken or not ask(StartRun(dag_id, run_id, codec.encode(conf or {}), moment(date))):
        raise value_of("airflow.exceptions", "DagRunAlreadyExists")(
            f"DAG {dag_id!r} already has a run for {date.isoformat()} or with the id {run_id!r}."
        )
    return RunMethods.find(dag_id, run_id)[0]


class Client:
    """Airflow's local client, of which only `trigger_dag` is followed."""

    def __init__(
        self, api_base_url: str | None = None, auth: object = None, session: object = None
    ) -> None:
        """Airflow's does not use these either."""

    def trigger_dag(self, dag_id: str, *args: Any, **options: Any) -> dict[str, Any]:
        run = trigger_dag(dag_id, *args, **options)
        shown = {name: getattr(run, name) for name in _SHOWN.split()}
        return shown | {"dag_run_id": run.run_id, "last_scheduling_decision": None}

    def __getattr__(self, name: str) -> Refused:
        if name.startswith("_"):
            raise AttributeError(name)
        return Refused(f"airflow.api.client.local_client.Client.{name}", "")


def get_current_api_client() -> Client:
    return Client()
