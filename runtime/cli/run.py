"""`runtime run`: one run on the real engine, from loading its file to printing its results."""

from __future__ import annotations

import asyncio
import contextlib
import json
import logging
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter
from msgspec.structs import replace

from runtime.cli import hosting, output, tables
from runtime.cli.listing import every
from runtime.cli.options import Airflow, Conf, Json, LogicalDate, RunId, load_settings
from runtime.cli.progress import Progress
from runtime.cli.reading import trigger_arguments
from runtime.client import Client
from runtime.embedded import SoloRuntime
from runtime.errors import Conflict, InvalidInput, NotFound, OperationError, suggestion
from runtime.operations.run import Run
from runtime.queries.records import TaskView
from runtime.sdk.spec import RETURN_KEY
from runtime.settings import Settings
from runtime.states import RUNNING, SUCCESS

EXPLAIN_AFTER = 5.0


def run(
    file: Path,
    dag_id: str | None = None,
    /,
    *,
    conf: Conf = None,
    logical_date: LogicalDate = None,
    run_id: RunId = None,
    db: Annotated[str | None, Parameter(metavar="URL")] = None,
    airflow: Airflow = None,
    quiet: Annotated[bool, Parameter(alias="-q")] = False,
    as_json: Json = False,
) -> int:
    """Run one DAG to its end, whatever its schedule and even if it is paused.

    Exits 0 on success, 1 on failure, and 2 if it was not loaded or was refused.
    Ctrl-C cancels the run.

    For example:
      runtime run dags/orders.py
      runtime run dags/orders.py orders --conf '{"day": "mon"}' --json

    Parameters
    ----------
    file
        The DAG file, or a folder of them.
    dag_id
        Which DAG, if there are several.
    db
        Keep the run in this database and use its variables. By default a temporary one.
    quiet
        Do not show progress and logs.
    """
    arguments = trigger_arguments(conf, run_id, logical_date)
    if not file.exists():
        raise NotFound(f"There is no DAG file or folder at {file.absolute()}.")
    with _store(load_settings(db=db, airflow=airflow), is_temporary=db is None) as settings:
        solo = _Solo(SoloRuntime(dags=file, settings=settings), None if quiet else Progress())
        return hosting.host(solo.main(file, dag_id, arguments, as_json))


@contextlib.contextmanager
def _store(settings: Settings, is_temporary: bool) -> Iterator[Settings]:
    if not is_temporary:
        yield settings
        return
    with tempfile.TemporaryDirectory(prefix="runtime-run-") as folder:
        yield replace(settings, db=f"sqlite:///{folder}/state.db", db_schema=None)


@contextlib.contextmanager
def _load_errors_unlogged() -> Iterator[None]:
    """They are said once, as the refusal, and only if they stand in the way."""

    def is_wanted(record: logging.LogRecord) -> bool:
        return record.levelno != logging.ERROR

    log = logging.getLogger("runtime")
    log.addFilter(is_wanted)
    try:
        yield
    finally:
        log.removeFilter(is_wanted)


class _Solo:
    """Owns the one run of `runtime run`, from choosing its DAG to its end, and the signals."""

    def __init__(self, rt: SoloRuntime, progress: Progress | None) -> None:
        self._rt, self._progress = rt, progress
        self._interrupted = asyncio.Event()

    async def main(
        self, file: Path, dag_id: str | None, arguments: dict[str, Any], as_json: bool
    ) -> int:
        rt, began = self._rt, time.time()
        hosting.on_stop_signals(self._interrupted.set)
        try:
            with _load_errors_unlogged():
                await hosting.first_of(rt.start(), self._interrupted.wait())
            if self._interrupted.is_set():
                raise OperationError("Interrupted before the run began.")
            dag_id = await self._choose(file, dag_id, began)
            if self._progress:
                rt.observers.append(self._progress.observe)
            at_once = timedelta(0)  # Also for a logical date in the future.
            run = await rt.trigger(dag_id, run_after=at_once, **arguments)
            await hosting.first_of(run.wait(), self._cancel_on_signals(run), self._explain(run))
        finally:
            self._interrupted.clear()
            await hosting.first_of(rt.stop(), self._hurry_on_signal())
        # Callbacks finish as the runtime stops, and may push XComs.
        async with Client(settings=rt.settings) as client:
            run = await client.get_run(dag_id, run.run_id)
            await (_print_json if as_json else _print_summary)(run)
        return 0 if run.state == SUCCESS else 1

    async def _choose(self, file: Path, dag_id: str | None, began: float) -> str:
        """The store may also hold DAGs and errors from other files, and from earlier loads."""
        errors = await self._rt.list_load_errors()
        broken = {error.file for error in errors if error.at.timestamp() >= began}
        leader = self._rt.session.leader
        assert leader
        files = leader.statistics.loaded_files()
        loaded = sorted(name for name, path in files.items() if path not in broken)
        if dag_id in loaded or (dag_id is None and len(loaded) == 1 and not broken):
            return dag_id or loaded[0]
        if broken:
            raise InvalidInput("\n".join(tables.located(e) for e in errors if e.file in broken))
        if not loaded:
            raise NotFound(
                f"{file} defines no DAG. Call your @dag function at the top level of the file."
            )
        choices = f"Name one of these: {output.shortened(', '.join(loaded), 500)}."
        if dag_id is None:
            raise InvalidInput(f"{file} defines {len(loaded)} DAGs. {choices}")
        raise NotFound(f"{file} has no DAG {dag_id!r}. {suggestion(dag_id, loaded, choices)}")

    async def _cancel_on_signals(self, run: Run) -> None:
        while await self._interrupted.wait():
            self._interrupted.clear()
            output.note("Cancelling the run. Its teardowns still run; signal again to stop them.")
            with contextlib.suppress(Conflict):  # It has just ended.
                await run.cancel()

    async def _hurry_on_signal(self) -> None:
        while await self._interrupted.wait():
            self._interrupted.clear()
            self._rt.hurry()

    async def _explain(self, run: Run) -> None:
        """Say what the run waits for, whenever it has been still for a while."""
        explained = 0.0
        while True:
            await asyncio.sleep(1.0)
            progress = self._progress
            if progress and explained < progress.changed_at < time.monotonic() - EXPLAIN_AFTER:
                explained = progress.changed_at
                if not await run.list_tasks(state=RUNNING, limit=1):
                    progress.remark(await run.why())


async def _print_json(run: Run) -> None:
    values = defaultdict[tuple[str, int], dict[str, Any]](dict)
    for xcom in await every(run.list_xcoms, masked=False, whole=True):
        values[xcom.task_id, xcom.map_index][xcom.key] = xcom.value
    tasks = [_as_json(task, values[task.task_id, task.map_index]) for task in await run.tasks()]
    about = {"dag_id": run.dag_id, "run_id": run.run_id, "state": run.state}
    output.print_json(about | {"error": run.details.error, "tasks": tasks})


def _as_json(task: TaskView, xcom: dict[str, Any]) -> dict[str, Any]:
    always = ("task_id", "map_index", "state", "try_number")
    given = (name for name in ("rendered_map_index", "error") if getattr(task, name) is not None)
    return {name: getattr(task, name) for name in (*always, *given)} | {"xcom": xcom}


async def _print_summary(run: Run) -> None:
    results = {
        (xcom.task_id, xcom.map_index): json.dumps(xcom.value, ensure_ascii=False)
        for xcom in await every(run.list_xcoms)
        if xcom.key == RETURN_KEY
    }
    tables.print_run_tasks(await run.tasks(), results)
    output.say(f"\n{tables.ending(run.details)}")
