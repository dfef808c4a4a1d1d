"""The defaults of an Airflow file: those of its version, and what the team's settings change."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from msgspec.structs import replace

from runtime.airflow import remote_logs
from runtime.airflow.cfg import Cfg, boolean, converted
from runtime.airflow.keywords import modernise
from runtime.airflow.programs import linked
from runtime.sdk.support.semantics import Semantics
from runtime.sdk.workloads import Source

CHILD_PATH = os.path.join(os.path.dirname(__file__), "for_children")

Settings = tuple[tuple[str, str, str, Callable[[str], Any]], ...]
"""Our name, then Airflow's section, key and type."""

_OF_DAGS: Settings = (
    ("catchup", "scheduler", "catchup_by_default", boolean),
    ("cron_intervals", "scheduler", "create_cron_data_intervals", boolean),
    ("max_downstream_keys", "scheduler", "partition_mapper_max_downstream_keys", int),
    ("paused_upon_creation", "core", "dags_are_paused_at_creation", boolean),
    ("max_active_runs", "core", "max_active_runs_per_dag", int),
    ("max_active_tasks", "core", "max_active_tasks_per_dag", int),
    ("max_failed_runs", "core", "max_consecutive_failed_dag_runs_per_dag", int),
    ("conf_overrides_params", "core", "dag_run_conf_overrides_params", boolean),
    ("sensor_timeout", "sensors", "default_timeout", float),
)
_OF_DELTAS: dict[int | None, Settings] = {  # Airflow 3 has the first too, but does not read it.
    2: (("delta_intervals", "scheduler", "create_delta_data_intervals", boolean),),
    3: (("delta_intervals", "scheduler", "create_cron_data_intervals", boolean),),
}
_OF_TASKS: Settings = (
    ("retries", "core", "default_task_retries", int),
    ("retry_delay", "core", "default_task_retry_delay", float),
    ("execution_timeout", "core", "default_task_execution_timeout", float),
    ("weight_rule", "core", "default_task_weight_rule", str),
    ("email_on_failure", "email", "default_email_on_failure", boolean),
    ("email_on_retry", "email", "default_email_on_retry", boolean),
    ("owner", "operators", "default_owner", str),
)


def semantics_for(source: Source) -> Semantics:
    cfg = Cfg(source)
    return replace(
        source.semantics,
        modernise=modernise,
        child_path=CHILD_PATH,
        link_program=partial(linked, source),
        timezone=cfg.timezone(),
        task_arguments=_read(cfg, _OF_TASKS),
        not_followed=tuple(_not_followed(cfg)),
        **_read(cfg, _OF_DAGS + _OF_DELTAS[source.airflow]),
    )


def _read(cfg: Cfg, settings: Settings) -> dict[str, Any]:
    return {
        name: converted(section, key, text, convert)
        for name, section, key, convert in settings
        if (text := cfg.get(section, key))
    }


def _not_followed(cfg: Cfg) -> Iterator[str]:
    """What changes no result. `not_followed` has what stops the load."""
    if remote_logs.is_on(cfg) and not remote_logs.RemoteLogs(cfg).is_followed:
        yield (
            "Airflow's [logging] remote_logging has no effect, since remote_base_log_folder "
            "does not begin with s3://, gs:// or wasb://."
        )
