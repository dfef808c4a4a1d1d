"""What a deployment may set, we do not follow, and could change a result. It stops the load."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from runtime.airflow import plugins_folder
from runtime.airflow.cfg import LOCAL_SETTINGS, Cfg, boolean, converted
from runtime.airflow.unsupported import refusal

if TYPE_CHECKING:
    from runtime.airflow.policies import Policies


def _is_off(text: str) -> bool:
    return not boolean(text)


_ONE_BACKEND = "Name one backend under [secrets]. It is asked before the environment and the store."
_KWARGS = "Give [secrets] backend_kwargs itself."
_STATE = "State is kept in the database, up to 16 MiB for a value."
_SETTINGS: tuple[tuple[str, str, Callable[[str], bool], str], ...] = (
    ("core", "xcom_backend", lambda path: ".common.io." in path, "Use `object_storage`."),
    ("core", "default_impersonation", bool, "Start the workers as that user."),
    ("core", "multi_team", boolean, "Give each team a deployment of its own."),
    ("core", "sensitive_var_conn_names", bool, "Mark them secret, or call mask_secret."),
    ("cosmos", "watcher_dbt_execution_queue", bool, "Give the tasks a `queue` in operator_args."),
    ("logging", "secret_mask_adapter", bool, "Call mask_secret with each form of the secret."),
    ("scheduler", "use_job_schedule", _is_off, "Pause the DAGs that must not be scheduled."),
    ("secrets", "backend_kwargs_cmd", bool, _KWARGS),
    ("secrets", "backend_kwargs_secret", bool, _KWARGS),
    ("secrets", "backends_order", lambda text: not _is_default_order(text), _ONE_BACKEND),
    ("state_store", "backend", lambda path: not path.endswith(".MetastoreBackend"), _STATE),
    ("workers", "secrets_backend", bool, _ONE_BACKEND),
    ("workers", "state_store_backend", bool, _STATE),
)
"""Section, key, whether a value asks for what we do not do, and the remedy."""

_IDLE_POLICIES = {"cosmos.plugin.cluster_policy"}
"""Entry points that act only under one of those settings."""

_POLICIES = {
    "task_instance_mutation_hook": "Set what it changes in task_policy.",
    "get_airflow_context_vars": "Set the variables in task_policy, as the task's `env`.",
}


def _is_default_order(text: str) -> bool:
    return text.replace(" ", "") == "custom,environment_variable,metastore"


def refusals(cfg: Cfg, policies: Policies) -> Iterator[str]:
    for section, key, matters, remedy in _SETTINGS:
        if (text := cfg.get(section, key)) and converted(section, key, text, matters):
            yield refusal(f"Airflow's [{section}] {key}", f"{remedy} Then remove the setting.")
    theirs, ours = cfg.get("core", "plugins_folder"), plugins_folder(cfg.dags_folder)
    has_files = theirs and os.path.isdir(theirs) and os.listdir(theirs)
    if theirs and has_files and os.path.realpath(theirs) != os.path.realpath(ours):
        yield refusal(f"A [core] plugins_folder at {theirs}", f"Link it as {ours}.")
    for name, remedy in _POLICIES.items():
        if policies.get(name):
            yield refusal(f"{name} in {LOCAL_SETTINGS}", f"{remedy} Then remove the function.")


@functools.cache
def installed_policies() -> str | None:
    """The refusal of policies that packages declare. It reads every package's metadata."""
    from importlib.metadata import entry_points

    declared = {entry.value for entry in entry_points(group="airflow.policy")}
    if names := sorted(declared - _IDLE_POLICIES):
        remedy = f"Import its functions in {LOCAL_SETTINGS}.py, and drop the entry point."
        return refusal(f"The `airflow.policy` entry point {', '.join(names)}", remedy)
    return None
