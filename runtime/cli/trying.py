"""`tasks test`, `tasks render` and `dags test`: DAG code in this very process, for a debugger."""

from __future__ import annotations

import bdb
import contextlib
import json
import logging
import os
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter
from msgspec.structs import replace

from runtime.cli import output, tables
from runtime.cli.options import Airflow, Conf, Json, LogicalDate, MapIndex, load_settings
from runtime.cli.reading import json_argument, trigger_arguments
from runtime.errors import InvalidInput, NotFound, OperationError
from runtime.sdk.exceptions import TaskNotFound
from runtime.settings import Settings

if TYPE_CHECKING:
    from runtime.local.deployed import DeployedStore
    from runtime.local.store import Store
    from runtime.sdk.decorators.dags import DAG
    from runtime.sdk.workloads import ExecuteTask

ReadDb = Annotated[
    str | None,
    Parameter(metavar="URL", help="Read variables and connections here. Nothing is written to it."),
]
FromRun = Annotated[
    str | None,
    Parameter(metavar="RUN", help="Take the code, context and inputs of this run, or of latest."),
]
Edited = Annotated[bool, Parameter(help="With --from-run, run the file as it is here and now.")]
Signal = Annotated[
    list[str] | None,
    Parameter(metavar="NAME=JSON", help="A signal for it to receive. May be repeated."),
]


def test_task(
    file: Path,
    dag_id: str,
    task_id: str,
    /,
    *,
    logical_date: LogicalDate = None,
    conf: Conf = None,
    map_index: MapIndex = None,
    from_run: FromRun = None,
    edited: Edited = False,
    signal: Signal = None,
    post_mortem: Annotated[bool, Parameter(help="If it raises, open pdb there.")] = False,
    db: ReadDb = None,
    airflow: Airflow = None,
) -> int:
    """Run one try of one task in this process, without its callbacks, and store nothing.

    Exits 0 unless the task fails.

    For example:
      runtime tasks test dags/orders.py orders fetch --logical-date 2025-03-01
      runtime tasks test dags/orders.py orders fetch --from-run latest --db URL --post-mortem
    """
    from runtime.local import replay, whole_runs
    from runtime.local.steps import LocalSteps, SignalQueues
    from runtime.local.waiting import run_to_its_end
    from runtime.sdk import codec, masking
    from runtime.sdk.workloads import Failed, Skipped

    given = trigger_arguments(conf, None, logical_date)
    with _Setting(file, load_settings(db=db, airflow=airflow), db, from_run) as setting:
        dag, work, store = setting.attempt(dag_id, task_id, map_index, given, edited)
        recorded = store.call(replay.recorded_steps(store, work)) if work.resume else []
        outcome, attempt = run_to_its_end(
            work,
            dag,
            store,
            steps=LocalSteps(SignalQueues(_signals(signal)), recorded),
            run_child=replay.refuse_child if from_run else partial(whole_runs.run_child, dag),
        )
        name, secrets = tables.label(task_id, work.map_index), masking.secrets_of(work.run.conf)
        for key, xcom in attempt.runtime.pushed.items():
            shown = masking.mask_value({key: codec.readable(xcom.value)}, beside=secrets)[key]
            output.say(f"XCom {key}: {output.shortened(output.to_json(shown), 2000)}")
        if not isinstance(outcome, Failed):
            output.say(f"{name} {'was skipped' if isinstance(outcome, Skipped) else 'succeeded'}.")
            return 0
        output.say(masking.mask(f"{name} failed. {outcome.error}", secrets))
        if post_mortem and attempt.raised:
            import pdb

            pdb.post_mortem(attempt.raised.__traceback__)
    return 1


def render_task(
    file: Path,
    dag_id: str,
    task_id: str,
    /,
    *,
    logical_date: LogicalDate = None,
    conf: Conf = None,
    map_index: MapIndex = None,
    from_run: FromRun = None,
    edited: Edited = False,
    db: ReadDb = None,
    airflow: Airflow = None,
    as_json: Json = False,
) -> int:
    """Show a task's template fields as a try would get them, and run nothing.

    For example:
      runtime tasks render dags/orders.py orders load --logical-date 2025-03-01
    """
    from runtime.local import attempts
    from runtime.local.channel import LocalChannel
    from runtime.sdk import masking
    from runtime.sdk.model.context import Context
    from runtime.sdk.model.task_runtime import TaskRuntime

    given = trigger_arguments(conf, None, logical_date)
    output.reserve_stdout()
    with _Setting(file, load_settings(db=db, airflow=airflow), db, from_run) as setting:
        dag, work, store = setting.attempt(dag_id, task_id, map_index, given, edited)
        runtime = TaskRuntime(work, dag, LocalChannel(dag, work, store))
        try:
            task = attempts.render(dag.get_task(task_id).fresh_copy(), Context(runtime))
        except Exception as error:
            problem = " ".join(
                [f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())]
            )
            raise InvalidInput(runtime.masked(problem)) from None
    fields = {name: getattr(task, name) for name in task.template_fields}
    secrets = masking.secrets_of(work.run.conf)
    plain = json.loads(
        json.dumps(masking.mask_value(fields, beside=secrets), default=runtime.masked)
    )
    if as_json:
        output.print_json(plain)
    else:
        for name, value in plain.items():
            output.say(f"# {name}\n{value if isinstance(value, str) else output.to_json(value)}\n")
    return 0


def test_dag(
    file: Path,
    dag_id: str | None = None,
    /,
    *,
    logical_date: LogicalDate = None,
    conf: Conf = None,
    mark_success: Annotated[
        str | None, Parameter(metavar="REGEX", help="Tasks with such ids succeed without running.")
    ] = None,
    signal: Signal = None,
    db: ReadDb = None,
    airflow: Airflow = None,
) -> int:
    """Run a DAG once in this process, one task at a time, and store nothing.

    Exits 0 if the run succeeds.

    For example:
      runtime dags test dags/orders.py --mark-success 'wait_.*'
    """
    from runtime.local.whole_runs import run_dag

    given = trigger_arguments(conf, None, logical_date)
    try:
        marked = re.compile(mark_success) if mark_success else None
    except re.error as error:
        raise InvalidInput(f"--mark-success is not a regular expression: {error}.") from None
    with _Setting(file, load_settings(db=db, airflow=airflow), db, None) as setting:
        dag = setting.load(dag_id)
        date = _date(given, dag)
        run = run_dag(
            dag,
            logical_date=date,
            conf=given["conf"],
            mark_success=marked,
            signals=_signals(signal),
        )
        states = [(tables.label(ti.task_id, ti.map_index), ti.state) for ti in run.task_instances]
    output.print_table(("task", "state"), states)
    output.say(f"\nThe run {'succeeded' if run.state == 'success' else 'failed'}.")
    return 0 if run.state == "success" else 1


def _signals(given: list[str] | None) -> list[tuple[str, Any]]:
    parts = (each.partition("=") for each in given or ())
    return [(name, json_argument("--signal", text) if sign else None) for name, sign, text in parts]


def _date(given: dict[str, Any], dag: DAG) -> datetime | None:
    from runtime.sdk.support.dates import to_moment

    date = given.get("logical_date", datetime.now(UTC))
    try:
        return (
            None
            if date is None
            else datetime.fromtimestamp(to_moment(date, dag.timezone_name), UTC)
        )
    except (ValueError, OverflowError) as error:
        raise InvalidInput(f"--logical-date: {error}") from None


class _Setting(contextlib.ExitStack):
    """Owns the stores of one command, and finds its DAG and its attempt."""

    def __init__(self, file: Path, settings: Settings, db: str | None, run_id: str | None) -> None:
        super().__init__()
        self._path, self._settings, self._run_id = os.path.abspath(file), settings, run_id
        self._reads_db = bool(db or run_id)
        self._deployed: DeployedStore | None = None

    def __enter__(self) -> _Setting:
        from runtime.local import project
        from runtime.local.deployed import DeployedStore
        from runtime.local.scratch import scratch
        from runtime.sdk import masking

        masking.add_environment(os.environ)
        logging.getLogger().addHandler(logging.NullHandler())  # Tasks' records are printed already.
        project.activate(project.around(self._path, self._settings))
        if self._reads_db:
            self._deployed = scratch().secrets_from = DeployedStore(self._settings)
            self.callback(self._deployed.close)
        self.enter_context(_quitting_quietly())
        return self

    def load(self, dag_id: str | None) -> DAG:
        from runtime.local import files, project

        return files.load_dag(project.current(), self._path, dag_id)

    def attempt(
        self, dag_id: str, task_id: str, index: int | None, given: dict[str, Any], edited: bool
    ) -> tuple[DAG, ExecuteTask, Store]:
        if edited and not self._run_id:
            raise InvalidInput("--edited goes with --from-run. Without it the file is always used.")
        try:
            if self._deployed and self._run_id:
                if given["conf"] or "logical_date" in given:
                    raise InvalidInput("With --from-run, the conf and the date are the run's own.")
                dag, work, store = self._replayed(self._deployed, dag_id, task_id, index, edited)
            else:
                dag, work, store = self._fresh(dag_id, task_id, index, given)
            is_mapped = dag.get_task(task_id).is_mapped
        except TaskNotFound as error:
            raise NotFound(str(error)) from None
        if is_mapped != (work.map_index >= 0):
            remedy = "is mapped. Pass" if is_mapped else "is not mapped. Leave out"
            raise InvalidInput(f"Task {task_id!r} {remedy} --map-index.")
        return dag, work, store

    def _fresh(
        self, dag_id: str, task_id: str, index: int | None, given: dict[str, Any]
    ) -> tuple[DAG, ExecuteTask, Store]:
        from runtime.local.instances import LocalRun, first_try
        from runtime.local.scratch import scratch
        from runtime.session.conf import require_conf

        dag = self.load(dag_id)
        require_conf(dag.compile(), given["conf"], f"DAG {dag_id!r} refuses this conf.")
        run = LocalRun(dag=dag, logical_date=_date(given, dag), conf=given["conf"]).stored()
        return dag, first_try(dag, run.info, task_id, -1 if index is None else index), scratch()

    def _replayed(
        self, store: DeployedStore, dag_id: str, task_id: str, index: int | None, edited: bool
    ) -> tuple[DAG, ExecuteTask, Store]:
        from runtime.local import project
        from runtime.local.replay import Replay

        replay = Replay(store, dag_id, self._run_id or "")
        source = replay.source
        as_deployed = replace(
            self._settings, airflow=source.airflow, default_timezone=source.timezone
        )
        project.activate(project.Project(replay.folder_here(self._path), as_deployed))
        is_stored = source.is_stored and not edited
        code = f"version {replay.version}" if is_stored else self._path
        output.note(f"Run {replay.run.run_id}, with the code of {code}. Nothing is written back.")
        dag = replay.load(self._path) if is_stored else self.load(dag_id)
        return dag, replay.attempt(dag, task_id, index), store


@contextlib.contextmanager
def _quitting_quietly() -> Iterator[None]:
    try:
        yield
    except bdb.BdbQuit:
        raise OperationError("The debugger was quit before the end.") from None
