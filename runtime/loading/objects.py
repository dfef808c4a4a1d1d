"""DAG objects that a program builds itself: describing one, and finding it again in a worker."""

from __future__ import annotations

import importlib
import linecache
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING

from msgspec.structs import replace

from runtime.commands import versions
from runtime.commands.load_report import FoundDag
from runtime.loading.digests import digest
from runtime.loading.failures import LoadFailed
from runtime.loading.semantics import semantics_of
from runtime.sdk.compile.public import without_secrets
from runtime.sdk.spec import DagSpec
from runtime.sdk.workloads import Source

if TYPE_CHECKING:
    from runtime.sdk.decorators.dags import DAG
    from runtime.sdk.model.dag import BaseDAG

_registered: list[DAG] = []  # By modules that this process imported, which run only once.


def source_of(dag: BaseDAG, timezone: str) -> Source:
    """A DAG that a test has built as Airflow's keeps that version's rules, and its time zone."""
    own = dag.semantics
    return Source(
        dag.fileloc,
        root=own.airflow_folder,
        airflow=own.airflow,
        timezone=own.timezone if own.airflow else timezone,
        module=dag.module,
    )


def describe(dag: DAG, timezone: str) -> FoundDag:
    source = source_of(dag, timezone)
    with semantics_of(source):
        dag.use_default_timezone(source.timezone)
        spec = dag.compile()
    text = "".join(linecache.getlines(source.path)) or None
    text_digest = versions.digest(text.encode()) if text else ""
    source = replace(source, revision=_revision(spec), text_digest=text_digest)
    return FoundDag(without_secrets(spec), source, text)


def _revision(spec: DagSpec) -> str:
    """Tells apart two DAGs that one function built from different arguments."""
    tasks = [(task.task_id, task.code, task.upstream, task.reads) for task in spec.tasks]
    params = {name: param.default for name, param in spec.params.items()}
    return digest(ascii((spec.dag_id, tasks, params)).encode())


def rebuild(source: Source, dag_id: str) -> DAG:
    """Get the DAG from its module, in a process that it was not handed to."""
    from runtime.sdk.decorators.dags import collect

    name = source.module
    if not name or name == "__main__":
        raise LoadFailed(
            f"DAG {dag_id!r} is defined in the main script, which cannot be imported without "
            "running the program again. Move the DAG into a module of its own."
        )
    with collect() as registered:
        module = importlib.import_module(name)
    _registered.extend(registered)
    for dag in _candidates(module, _registered):
        if (
            dag.dag_id == dag_id
            and describe(dag, source.timezone).source.revision == source.revision
        ):
            return dag
    raise LoadFailed(
        f"Importing the module {name!r} does not give DAG {dag_id!r} as this program built it. "
        "To run its tasks in another process, build the DAG at the top level of that module, "
        "and restart the program after editing it."
    )


def _candidates(module: ModuleType, registered: list[DAG]) -> Iterator[DAG]:
    """The module's DAGs, then what its `@dag` functions build when given no arguments."""
    from runtime.sdk.decorators.dags import DAG

    values = list(vars(module).values())
    yield from (value for value in values if issubclass(type(value), DAG))
    yield from reversed(registered)
    for value in values:
        is_ours = (
            type(value) is FunctionType and value.__globals__.get("__name__") == DAG.__module__
        )
        if is_ours and hasattr(value, "__wrapped__"):
            try:
                yield value()
            except Exception:
                continue  # It needs arguments, or is some other DAG's and broken.
