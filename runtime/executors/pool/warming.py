"""Work that is done before a fork, since each task of an Airflow file would repeat it after."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import importlib
from typing import TYPE_CHECKING, Any, cast

from msgspec.structs import replace

from runtime.airflow import not_followed, unsupported, warm_providers
from runtime.airflow.cfg import Cfg
from runtime.airflow.keywords import modernise
from runtime.executors.runner import Attempt
from runtime.sdk import codec
from runtime.sdk.params import compile_params
from runtime.sdk.protocol import Channel, Notice
from runtime.sdk.support.semantics import current_semantics
from runtime.sdk.workloads import ExecuteTask, RunInfo, Source

if TYPE_CHECKING:
    from runtime.sdk.decorators.dags import DAG

MODULES = (
    "_strptime",
    "encodings.unicode_escape",
    "runtime.sdk.compile.compiler",
    "runtime.sdk.decorators.dags",
    "runtime.sdk.decorators.groups",
    "runtime.sdk.operators.bash",
    "runtime.sdk.operators.empty",
    "runtime.sdk.templating.lookups",
    "runtime.sdk.templating.macros",
)
"""What files and tasks often use, beyond what the rehearsal imports."""


@functools.cache
def warm_up() -> None:
    with contextlib.suppress(Exception):  # Only what needs a broken library should fail.
        for name in MODULES:
            importlib.import_module(name)
        contextvars.Context().run(_rehearse)


def warm_for_dag(dag: DAG) -> None:
    """Do once what each task of the DAG would otherwise do again in its own fork."""
    warm_providers()
    # A task that needs one of these will be told what is wrong with it.
    with contextlib.suppress(Exception):
        compile_params(dag.params)  # jsonschema takes as long to import as twenty tasks to run.
    if "next_execution_date" in dag.context_keys and dag.schedule is not None:
        with contextlib.suppress(Exception):
            dag.ticks().following(0.0)


def _rehearse() -> None:
    """Run a small task, so that Jinja, pendulum and Python set up what they do on first use."""
    from runtime.airflow.dag import DAG
    from runtime.airflow.decorators import task
    from runtime.airflow.links import Links
    from runtime.airflow.policies import Policies

    def step(text: str, ti: Any = None) -> str:
        return text

    source = Source("", airflow=3)
    current_semantics.set(replace(source.semantics, modernise=modernise))
    with DAG("rehearsal") as dag:
        task(step)("{{ ds | replace('-', '') }}")
    Links([], []).of(dag.tasks[0])
    run = RunInfo(0, dag.dag_id, "", "manual", 0.0, 0.0, 0.0, 0.0, 0.0, codec.encode({}))
    workload = ExecuteTask(0, run, source, "step", -1, 1, 0, 0.0, 0.0)
    Attempt(workload, dag, cast(Channel, _Unheard())).run_blocking()
    unsupported.members()
    list(not_followed.refusals(Cfg(source), Policies(None)))


class _Unheard:
    """As much of a channel as the rehearsal uses."""

    xcom_limit = 1024
    ask = ask_blocking = None

    def tell(self, notice: Notice) -> None:
        pass
