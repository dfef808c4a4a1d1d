"""Airflow's `conf`, for files and providers to read.

A value comes from `AIRFLOW__SECTION__KEY`, then `airflow.cfg`, then the defaults.
"""

from __future__ import annotations

import json
import pkgutil
from collections.abc import Callable
from typing import Any

from runtime import airflow
from runtime.airflow.cfg import Cfg, boolean, converted
from runtime.airflow.providers import ProvidersManager
from runtime.sdk.exceptions import AirflowConfigException
from runtime.sdk.model.context import current_context
from runtime.sdk.protocol import current_channel
from runtime.sdk.support.semantics import current_semantics


def _cfg() -> Cfg:
    context = current_context.get(None)
    return Cfg(context.session.workload.source if context else airflow.last_source)


def default_timezone() -> str:
    return _cfg().timezone()


def _base_url() -> str:
    return getattr(current_channel.get(None), "base_url", "") or "http://localhost:8080"


_DEFAULTS: dict[tuple[str, str], Callable[[], str]] = {
    ("api", "base_url"): _base_url,
    ("core", "dags_folder"): lambda: _cfg().dags_folder,
    ("core", "default_timezone"): default_timezone,
    ("core", "multi_team"): lambda: "False",
    ("core", "plugins_folder"): lambda: airflow.plugins_folder(_cfg().dags_folder),
    ("email", "email_conn_id"): lambda: "smtp_default",
    ("email", "ssl_context"): lambda: "default",
    ("operators", "default_deferrable"): lambda: "False",
    ("scheduler", "catchup_by_default"): lambda: str(current_semantics.get().catchup),
    ("webserver", "base_url"): _base_url,
}


_RENAMED_SECTIONS = {"kubernetes": "kubernetes_executor"}
_FIXED_DEFAULTS = {
    "core": {
        "dags_are_paused_at_creation": "True",
        "default_task_retries": "0",
        "default_task_retry_delay": "300",
        "default_task_weight_rule": "downstream",
        "enable_xcom_pickling": "False",
        "executor": "LocalExecutor",
        "max_active_runs_per_dag": "16",
        "max_active_tasks_per_dag": "16",
        "max_consecutive_failed_dag_runs_per_dag": "0",
        "parallelism": "32",
        "unit_test_mode": "False",
    },
    "email": {"default_email_on_failure": "True", "default_email_on_retry": "True"},
    "kubernetes_executor": {"in_cluster": "True", "namespace": "default"},
    "logging": {"logging_level": "INFO", "remote_base_log_folder": "", "remote_logging": "False"},
    "operators": {"default_owner": "airflow", "default_queue": "default"},
    "secrets": {"backend": "", "backend_kwargs": ""},
    "sensors": {"default_timeout": "604800"},
    "webserver": {"dag_default_view": "grid", "dag_orientation": "LR"},
}


def _lookup(section: str, key: str) -> str | None:
    given, key = section.lower(), key.lower()
    section = _RENAMED_SECTIONS.get(given, given)
    for name in (section, *(old for old, new in _RENAMED_SECTIONS.items() if new == section)):
        if (value := _cfg().get(name, key)) is not None:
            return value
    if (value := _FIXED_DEFAULTS.get(section, {}).get(key)) is not None:
        return value
    if default := _DEFAULTS.get((section, key)):
        return default()
    return ProvidersManager().config_defaults.get((section, key))


def _getter(convert: Callable[[str], Any], *, skips_empty: bool = False) -> Callable[..., Any]:
    def get(self: object, section: str, key: str, fallback: Any = ...) -> Any:
        text = _lookup(section, key)
        if skips_empty and not text:
            return None if fallback is ... else fallback
        if text is None and fallback is ...:
            raise AirflowConfigException(
                f"The Airflow setting [{section}] {key} has no value. Put it in airflow.cfg, "
                f"or set AIRFLOW__{section.upper()}__{key.upper()}."
            )
        return fallback if text is None else converted(section, key, text, convert)

    return get


class Configuration:
    """Airflow's `conf`, read from the team's settings."""

    get = get_mandatory_value = _getter(str)
    getboolean = _getter(boolean)
    getint = _getter(int)
    getfloat = _getter(float)
    getlist = _getter(lambda text: [item.strip() for item in text.split(",")])
    getjson = _getter(json.loads, skips_empty=True)
    getimport = _getter(pkgutil.resolve_name, skips_empty=True)

    def has_option(self, section: str, option: str) -> bool:
        return _lookup(section, option) is not None


conf = Configuration()


def pod_mutation_hook(pod: object) -> None:
    """Shows a pod to the policy of the running task's deployment, if that has one."""
    context = current_context.get(None)
    policies = None if context is None else vars(context.session.dag).get("policies")
    if policies and (hook := policies.get("pod_mutation_hook")):
        hook(pod)


def __getattr__(name: str) -> Any:
    """The constants of `airflow.settings`."""
    if name == "TIMEZONE":
        import pendulum

        return pendulum.timezone(default_timezone())
    if name in ("DAGS_FOLDER", "PLUGINS_FOLDER"):
        return conf.get("core", name)
    if name == "AIRFLOW_HOME":
        return _cfg().home
    raise AttributeError(name)
