"""The keys that Airflow 2's context has beyond Airflow 3's, and helpers that work on a context."""

from __future__ import annotations

from collections.abc import Callable, Mapping, MutableMapping, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

from runtime.airflow.configuration import conf
from runtime.airflow.connection import Connection, Variable
from runtime.airflow.instance import DagRun
from runtime.airflow.resumable import TaskStateStore
from runtime.sdk.model.context import Context, Key
from runtime.sdk.model.context_keys import KEYS, PARTITION_KEYS, formatted, has_task, is_dated
from runtime.sdk.support.calling import context_keywords


def _neighbour(step: str) -> Key:
    """The next or last logical date on the schedule; for a run started by hand, its own."""

    def compute(context: Context) -> Any:
        date = context["logical_date"]
        return date if context["dag_run"].external_trigger else getattr(context["dag"], step)(date)

    return Key(compute, is_dated)


def _day(offset: int, pattern: str) -> Key:
    shift = timedelta(days=offset)
    return Key(lambda context: (context["logical_date"] + shift).strftime(pattern), is_dated)


def _dataset_events(context: Context) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {}
    if context.runtime.workload.run.kind == "asset_triggered":
        for asset, events in context["triggering_asset_events"].items():
            for event in events:
                source = event.source_dag_id, event.source_run_id
                runs = DagRun.find(*source) if all(source) else []
                vars(event).update(dataset=asset, source_dag_run=next(iter(runs), None))
            found[asset.uri] = events
    return found


def _last_success(context: Context) -> Any:
    return getattr(context["prev_dag_run_success"], "logical_date", None)


def _variables(context: Context) -> dict[str, Any]:
    """Through Airflow's class, and looked up late, so that a test's patch of it counts."""
    from runtime.sdk.templating.lookups import Lookup

    return {
        "value": Lookup("var.value", lambda key: Variable.get(key)),
        "json": Lookup("var.json", lambda key: Variable.get(key, deserialize_json=True)),
    }


def _connections(context: Context) -> Any:
    from runtime.sdk.templating.lookups import Lookup

    return Lookup("conn", lambda conn_id: Connection.get_connection_from_secrets(conn_id))


_OF_BOTH: dict[str, Key] = KEYS | {
    "var": Key(_variables),
    "conn": Key(_connections),
    "task_state_store": Key(lambda context: TaskStateStore(context.runtime), has_task),
}

KEYS_OF_3: dict[str, Key] = _OF_BOTH | PARTITION_KEYS

KEYS_OF_2: dict[str, Key] = _OF_BOTH | {
    "conf": Key(lambda context: conf),
    "expanded_ti_count": Key(lambda context: context["ti"].expanded_ti_count, has_task),
    "test_mode": Key(lambda context: False),
    "triggering_dataset_events": Key(_dataset_events),
    "execution_date": KEYS["logical_date"],
    "next_execution_date": _neighbour("following_schedule"),
    "prev_execution_date": _neighbour("previous_schedule"),
    "prev_execution_date_success": Key(_last_success),
    "next_ds": formatted("next_execution_date", "%Y-%m-%d"),
    "next_ds_nodash": formatted("next_execution_date", "%Y%m%d"),
    "prev_ds": formatted("prev_execution_date", "%Y-%m-%d"),
    "prev_ds_nodash": formatted("prev_execution_date", "%Y%m%d"),
    "tomorrow_ds": _day(1, "%Y-%m-%d"),
    "tomorrow_ds_nodash": _day(1, "%Y%m%d"),
    "yesterday_ds": _day(-1, "%Y-%m-%d"),
    "yesterday_ds_nodash": _day(-1, "%Y%m%d"),
}


def context_merge(context: MutableMapping[str, Any], *more: Any, **named: Any) -> None:
    context.update(*more, **named)


AIRFLOW_VAR_NAME_FORMAT_MAPPING = {
    f"AIRFLOW_CONTEXT_{name}": {
        "default": f"airflow.ctx.{name.lower()}",
        "env_var_format": f"AIRFLOW_CTX_{name}",
    }
    for name in (
        *("DAG_ID", "TASK_ID", "DAG_RUN_ID", "TRY_NUMBER", "LOGICAL_DATE", "EXECUTION_DATE"),
        *("DAG_OWNER", "DAG_EMAIL", "TEAM_NAME"),
    )
}


def context_to_airflow_vars(
    context: Mapping[str, Any], in_env_var_format: bool = False
) -> dict[str, str]:
    """What identifies the task. Providers also pass a plain dict, which may lack any key."""
    task, instance, run = map(context.get, ("task", "task_instance", "dag_run"))
    date, email = getattr(run, "logical_date", None), getattr(task, "email", None)
    values = {
        "DAG_ID": getattr(instance, "dag_id", None),
        "TASK_ID": getattr(instance, "task_id", None),
        "TRY_NUMBER": getattr(instance, "try_number", None),
        "DAG_RUN_ID": getattr(run, "run_id", None),
        "DAG_OWNER": getattr(task, "owner", None),
        "DAG_EMAIL": email if isinstance(email, str) else ",".join(email or ()),
        **dict.fromkeys(("LOGICAL_DATE", "EXECUTION_DATE"), date and date.isoformat()),
    }
    form = "env_var_format" if in_env_var_format else "default"
    return {
        AIRFLOW_VAR_NAME_FORMAT_MAPPING[f"AIRFLOW_CONTEXT_{name}"][form]: str(value)
        for name, value in values.items()
        if value
    }


def determine_kwargs(
    func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """Those of `kwargs` that the function takes."""
    return context_keywords(func, args, {}, kwargs)


class ParsingContext(NamedTuple):
    """What `get_parsing_context` gives: the DAG and task that a file is imported for."""

    dag_id: str | None = None
    task_id: str | None = None


def get_parsing_context() -> ParsingContext:
    """A file is imported once for all of its DAGs, never for one task."""
    return ParsingContext()
