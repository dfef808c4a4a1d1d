"""Operations that clear and mark: in one run, in those of a list, or in those that fit a filter."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Literal

from msgspec.structs import replace

from runtime.commands import Clear, EditPlan, Mark, Selection, Touched
from runtime.commands.notes import note_text
from runtime.errors import InvalidInput, require_name
from runtime.operations.about import require_on_cascade, require_on_dag, their_dags
from runtime.operations.base import When, require_choice, require_count
from runtime.operations.declaring import OPERATOR, operation
from runtime.states import FAILED, RUN_STATES, SUCCESS
from runtime.stores.queries.runs import run_ids_between

if TYPE_CHECKING:
    from runtime.operations import Operations

Runs = Sequence[tuple[str, str]]
"""Each is a DAG id and a run id."""


class Edited(list[Touched]):
    """The task instances that a clear or a mark touches.

    `runs` has the runs that it changes, `moves` those that change their version, and `refused`
    those that it leaves as they are. `notes` counts the notes that a given one replaces.
    A dry run's `revision` confirms it.
    """

    def __init__(self, plan: EditPlan) -> None:
        super().__init__(plan.touched)
        self.moves, self.revision = plan.moves, plan.revision
        self.runs, self.refused, self.notes = plan.runs, plan.refused, plan.notes


@operation(role=OPERATOR, about=their_dags)
async def clear(
    self: Operations,
    dag_id: str | None = None,
    run_id: str | None = None,
    task_ids: str | Sequence[str] | None = None,
    *,
    runs: Runs | None = None,
    run_state: str | None = None,
    map_index: int | None = None,
    since: When | None = None,
    until: When | None = None,
    upstream: bool = False,
    downstream: bool = False,
    only_failed: bool = False,
    cascade: bool = False,
    keep_version: bool = False,
    from_step: str | None = None,
    note: str | None = None,
    dry_run: bool = False,
    revision: str | None = None,
) -> Edited:
    """Run tasks again: in one run, in `runs`, or in a DAG's by `run_state` and logical date.

    `task_ids` may name groups; without it, all tasks are meant. A running task is cancelled
    first. With `cascade`, the tasks of other DAGs that waited for these are cleared too.
    Each run moves to the DAG's newest version, as by `upgrade`, unless `keep_version` is true.
    With `from_step`, a step's name or key, the one task keeps what it recorded before that step.
    A `note` goes on each instance or, with no `task_ids`, on each run.

    Return the instances that are cleared or, on a dry run, would be. Given the `revision`
    of a dry run's list, it raises `Changed` if what that showed no longer holds. Only then does
    it go on without those of many runs that are `refused`.
    """
    what = _tasks(task_ids, map_index, upstream, downstream)
    what.only_failed, what.from_step = only_failed, from_step
    if from_step is not None and (run_id is None or len(what.task_ids or ()) != 1 or cascade):
        raise InvalidInput(
            "`from_step` is about one task in one run. Name both, with no `cascade`."
        )
    chosen = await _in_runs(self, "clear", what, dag_id, run_id, runs, run_state, (since, until))
    command = Clear(chosen, dry_run, revision=revision, keep_version=keep_version)
    command.note, command.leaves_out = note_text(note), run_id is None and not cascade
    if cascade:
        from runtime.lineage.cascade import with_downstream

        command.selections = []
        for each in chosen:
            command.selections += await with_downstream(
                self.session, each, partial(require_on_cascade, self), keep_version=keep_version
            )
    return Edited(await self._submit(command))


@operation(role=OPERATOR, about=their_dags)
async def mark(
    self: Operations,
    dag_id: str | None = None,
    run_id: str | None = None,
    task_ids: str | Sequence[str] | None = None,
    state: Literal["success", "failed"] | None = None,
    *,
    runs: Runs | None = None,
    run_state: str | None = None,
    map_index: int | None = None,
    since: When | None = None,
    until: When | None = None,
    upstream: bool = False,
    downstream: bool = False,
    note: str | None = None,
    dry_run: bool = False,
    revision: str | None = None,
) -> Edited:
    """Set the state of tasks by hand. A success lets the tasks that it had blocked run.

    With no `task_ids` the run is marked. To fail it leaves its finished tasks as they are.
    The runs are chosen, and the `note` and the `revision` are taken, as by `clear`.
    """
    if state is None:
        raise InvalidInput("Say what to mark as: give the state success or failed.")
    require_choice("state to mark", state, (SUCCESS, FAILED))
    what = _tasks(task_ids, map_index, upstream, downstream)
    chosen = await _in_runs(self, "mark", what, dag_id, run_id, runs, run_state, (since, until))
    command = Mark(chosen, state, dry_run, revision)
    command.note, command.leaves_out = note_text(note), run_id is None
    return Edited(await self._submit(command))


def _tasks(
    task_ids: str | Sequence[str] | None, map_index: int | None, upstream: bool, downstream: bool
) -> Selection:
    selection = Selection("", upstream=upstream, downstream=downstream)
    if task_ids is not None:
        names = [task_ids] if isinstance(task_ids, str) else task_ids
        selection.task_ids = tuple(require_name("task id", name) for name in names)
    if map_index is not None:
        if task_ids is None:
            raise InvalidInput("A map index needs the task that it belongs to. Name the task.")
        selection.map_index = require_count("map_index", map_index, least=-1)
    return selection


async def _in_runs(
    self: Operations,
    verb: str,
    what: Selection,
    dag_id: str | None,
    run_id: str | None,
    runs: Runs | None,
    state: str | None,
    span: tuple[When | None, When | None],
) -> list[Selection]:
    """The same tasks in the chosen runs: a selection for each DAG."""
    require_choice("run state", state, RUN_STATES)
    is_filtered = state is not None or span != (None, None)
    if runs is not None:
        if is_filtered or dag_id is not None or run_id is not None:
            raise InvalidInput("`runs` names the runs. Leave out the DAG, run id, state and dates.")
        named = _by_dag(runs)
        for each in named:
            await require_on_dag(self, OPERATOR, each)
            await self.session.dag(each)
        return [replace(what, dag_id=each, run_ids=tuple(ids)) for each, ids in named.items()]
    if dag_id is None or (run_id is None and not is_filtered):
        raise InvalidInput(
            f"Say which runs to {verb}: give `runs`, or a DAG with a run id, or with `run_state`, "
            "`since` or `until`."
        )
    what.dag_id, what.run_state = require_name("DAG id", dag_id), state
    by = (await self.session.dag(dag_id)).date_column
    what.since, what.until = await self._span(dag_id, *span)
    if run_id is not None:
        what.run_id = require_name("run id", run_id)
    else:  # Named now, so that a command which a crash cuts short goes on with the same runs.
        found = await run_ids_between(self.session.db, dag_id, what.since, what.until, state, by=by)
        what.run_ids = tuple(found)
    return [what]


def _by_dag(runs: Iterable[tuple[str, str]]) -> dict[str, dict[str, None]]:
    named: dict[str, dict[str, None]] = {}
    for each in runs:
        if not isinstance(each, tuple | list) or len(each) != 2:
            raise InvalidInput(f"`runs` has {each!r:.80}. Give pairs of a DAG id and a run id.")
        dag_id, run_id = require_name("DAG id", each[0]), require_name("run id", each[1])
        named.setdefault(dag_id, {})[run_id] = None
    return named
