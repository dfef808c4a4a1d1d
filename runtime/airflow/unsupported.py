"""What Airflow has and we leave out on purpose, and what to use instead."""

from __future__ import annotations

import functools
import os
from typing import TYPE_CHECKING, Any

READ_ONLY = (
    "Airflow's tables can only be read. `runtime db clean` removes old history, and "
    "runtime.Client or the `runtime` command makes other changes."
)
DATABASE = (
    "Queries can read the models DagRun, TaskInstance, XCom, DagModel, DagTag, Connection and "
    f"Variable. {READ_ONLY}"
)
_WEB = "Airflow's web server and its plugins are not run. See the REST API."
_DEADLINES = "Misses are not stored, so `runtime db clean` is enough. Use sla_miss_callback."
_RETRIES = "Subclass RetryPolicy, and ask each policy in its `evaluate`."
_INTERNAL = "Do without it, or keep this DAG on Airflow."
_TRIGGER = "Use TriggerDagRunOperator or trigger_dag."


def _each(prefix: str, names: str, remedy: str) -> dict[str, str]:
    return {prefix + name: remedy for name in names.split()}


NAMES: dict[str, str] = {
    **_each(
        "airflow.",
        """jobs settings.engine utils.db utils.db_cleanup utils.sqlalchemy serialization""",
        DATABASE,
    ),
    **_each(
        "airflow.models.",
        """Base ImportError Log Pool RenderedTaskInstanceFields TaskFail
        TaskReschedule Trigger asset base dagbag dataset errors log pool
        renderedtifields serialized_dag taskfail taskreschedule trigger""",
        DATABASE,
    ),
    **_each("airflow.", "api_connexion api_fastapi auth security www", _WEB),
    **_each("airflow.models.", "SlaMiss slamiss", _DEADLINES),
    **_each("airflow.sdk.", "ChainRetryPolicy", _RETRIES),
    "airflow.api": "Use trigger_dag, `ti.set_state` or runtime.Client.",
    "airflow.utils.session": "A query needs SQLAlchemy installed, and a session that is not async.",
    "airflow.kubernetes": "Install apache-airflow-providers-cncf-kubernetes 7.4 or later.",
    "airflow.contrib": "Airflow 2 moved these into provider packages. Import them from there.",
    "airflow.executors": "Name one of runtime's executors with `executor=`.",
    "airflow.listeners": "List the listener in a plugin's `listeners`.",
    "airflow.secrets": "Use a provider's backend, or subclass BaseSecretsBackend.",
    "airflow.task": "Subclass PriorityWeightStrategy, or name a built-in weight_rule.",
}
"""Each also covers whatever is inside it."""

ABSENT = frozenset(
    {
        "airflow.operators.python._SERIALIZERS",
        "airflow.providers.standard.operators.python._SERIALIZERS",
    }
)
"""These do not import, since providers then use a working one of their own."""

_ATTRIBUTES = {
    "clear": "Pass the instances to clear_task_instances.",
    **_each("", "hostname job_id pid queued_dttm unixname", "It is not stored."),
    **_each("", "clear_number triggering_user_name", "See the audit trail."),
    **_each("", "cli run", "Use `runtime run FILE`."),
}
_AS_IN_AIRFLOW = {"StoredRun": "DagRun", "StoredTask": "TaskInstance"}


def refusal(what: str, remedy: str) -> str:
    return f"{what} is not supported by runtime. {remedy}"


def why_not(name: str, home: str = "") -> str:
    """The refusal of a dotted name. `home` is its path in the module that defines it."""
    prefixes = (path.rsplit(".", up)[0] for path in (name, home) for up in range(path.count(".")))
    return refusal(name, next((NAMES[each] for each in prefixes if each in NAMES), _INTERNAL))


def _missing_attribute(self: Any, name: str) -> Any:
    kind = type(self).__name__
    if name in _ATTRIBUTES:
        raise AttributeError(refusal(f"{kind}.{name}", _ATTRIBUTES[name]))
    # A property that raises comes here too, and keeps its own error.
    if not any(name in vars(cls) for cls in type(self).__mro__):
        refuse_member(_AS_IN_AIRFLOW.get(kind, kind), name)
    return object.__getattribute__(self, name)


def refuse_member(kind: str, name: str) -> None:
    """Raise if Airflow's class of that name has the member."""
    if not name.startswith("_") and f"{kind}.{name}" in members():
        raise AttributeError(refusal(f"{kind}.{name}", _ATTRIBUTES.get(name, _INTERNAL)))


@functools.cache
def members() -> frozenset[str]:
    """What Airflow's main classes have. `tests/surface/members.py` tells how the file is made."""
    with open(os.path.join(os.path.dirname(__file__), "members.txt"), encoding="utf-8") as file:
        return frozenset(file.read().split())


class LeavesOut:
    """Names the alternative when a file uses a method that needs Airflow's database."""

    if not TYPE_CHECKING:  # A type checker would take any attribute to exist.
        __getattr__ = _missing_attribute
