"""How runs, tasks and load errors read, for the commands that show them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

from runtime.cli import output
from runtime.states import FAILED, SUCCESS

if TYPE_CHECKING:
    from runtime.commands.load_report import LoadError
    from runtime.queries.records import LoadErrorView, NoteView, RunView, TaskView

INSTANCES_SHOWN = 10

Results = Mapping[tuple[str, int], str]


def label(task_id: str, map_index: int, name: str | None = None) -> str:
    if map_index < 0:
        return task_id
    return f"{task_id}[{map_index}] {name}" if name else f"{task_id}[{map_index}]"


def located(error: LoadError | LoadErrorView) -> str:
    return f"{error.file}{f':{error.line}' if error.line else ''}: {error.message}"


def signed(note: NoteView | None) -> str | None:
    if note is None:
        return None
    return f"{note.text} ({', '.join(filter(None, (note.author, output.cell(note.at))))})"


def ending(run: RunView) -> str:
    """A finished run, in a sentence."""
    how = {SUCCESS: "succeeded", FAILED: "failed"}.get(run.state, "was cancelled")
    where = f" at task {run.failed_task_id}" if run.failed_task_id else ""
    took = output.elapsed(run.started_at, run.ended_at)
    after = f" after {output.cell(took)}" if took else ""
    return f"Run {run.run_id} of {run.dag_id} {how}{where}{after}. {run.error or ''}".rstrip()


def print_run_tasks(tasks: Sequence[TaskView], results: Results | None = None) -> None:
    """A task with many instances is one row, followed by its first failures."""
    last = "detail" if results is None else "result"
    output.print_table(["task", "state", "tries", "took", last], _rows(tasks, results or {}))


def _rows(tasks: Sequence[TaskView], results: Results) -> Iterator[list[Any]]:
    for task_id, group in groupby(tasks, lambda task: task.task_id):
        instances = list(group)
        if len(instances) > INSTANCES_SHOWN:
            states = Counter[str](task.state for task in instances)
            state = instances[0].state if len(states) == 1 else "mixed"
            yield [f"{task_id}[*]", state, None, None, output.tally(states)]
            instances = [task for task in instances if task.state == FAILED][:INSTANCES_SHOWN]
        for task in instances:
            said = task.error or results.get((task_id, task.map_index)) or task.note
            yield [
                label(task_id, task.map_index, task.rendered_map_index),
                task.state,
                task.try_number,
                output.elapsed(task.started_at, task.ended_at),
                " ".join(filter(None, (said, signed(task.user_note)))),
            ]
