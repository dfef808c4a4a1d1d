"""Operations on tasks that ask a person: to approve, to choose an option, or to fill in fields."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from runtime.commands import Decide, SendSignal
from runtime.commands.revisions import question_revision, require_revision
from runtime.errors import (
    Conflict,
    InvalidInput,
    NotAllowed,
    NotFound,
    require_name,
    suggestion,
    unknown_run,
)
from runtime.operations.about import a_dag
from runtime.operations.base import require_count
from runtime.operations.declaring import OPERATOR, VIEWER, operation
from runtime.queries.waiting import WaitView, question_of
from runtime.sdk.masking import mask
from runtime.sdk.params import ParamValidationError
from runtime.sdk.questions import APPROVE, REJECT, Form
from runtime.stores.queries.reader import row_with
from runtime.stores.queries.runs import find_run
from runtime.stores.tables.runs import TASK, RunRow, TaskRow

if TYPE_CHECKING:
    from runtime.operations import Operations

ACTIONS = {APPROVE: "approve", REJECT: "reject"}


@operation(role=VIEWER, about=a_dag)
async def get_approval(
    self: Operations, dag_id: str, run_id: str, task_id: str, *, map_index: int = -1
) -> WaitView:
    """The question that a task is asking now."""
    run, task, _ = await _asking(self, dag_id, run_id, task_id, map_index)
    return WaitView.of(run, task)


@operation(role=OPERATOR, about=a_dag)
async def decide(
    self: Operations,
    dag_id: str,
    run_id: str,
    task_id: str,
    approved: bool | None = None,
    *,
    options: Sequence[str] = (),
    params: Mapping[str, Any] | None = None,
    map_index: int = -1,
    comment: str = "",
    revision: str | None = None,
) -> None:
    """Answer a task's question, with `approved` or with `options`. The first answer stands."""
    run, task, question = await _asking(self, dag_id, run_id, task_id, map_index)
    require_revision(revision, asked := question_revision(task), "The question")
    if question.get("is_partial"):
        raise Conflict(
            f"Task {task_id!r} asked this before the upgrade, and its fields were not stored, so "
            "no answer can be checked. It still waits. Clear it, and it asks again with them."
        )
    form, given = Form.of(question.get("form")), dict(params or {})
    if not form.is_for(self._actor, self._principal.groups):
        raise NotAllowed(
            f"Only {form.answerers} may answer task {task_id!r}, and you are {self._actor}. "
            "Ask them, or sign in as one of them."
        )
    chosen = _choose(form, approved, [options] if isinstance(options, str) else list(options))
    try:
        form.check_params(given)
    except ParamValidationError as error:
        message = f"Task {task_id!r} refuses this answer. {error}"
        raise InvalidInput(message, error.problems) from None
    answer: dict[str, Any] = {"approved": chosen == [APPROVE]}
    if question.get("form") is not None:
        answer = {"chosen_options": chosen, "params_input": given}
    payload = self.session.encode("answer", answer | {"by": self._actor, "comment": comment})
    command = Decide(
        run=run.id,
        task_id=task_id,
        map_index=map_index,
        revision=asked,
        signal=SendSignal(question["name"], payload, dag_id, run_id),
        action=ACTIONS.get(", ".join(chosen), "answer"),
        detail=_described(task, chosen, comment),
    )
    await self._submit(command)


async def _asking(
    self: Operations, dag_id: str, run_id: str, task_id: str, map_index: int
) -> tuple[RunRow, TaskRow, dict[str, Any]]:
    db, name = self.session.db, require_name("task id", task_id)
    run = await find_run(db, require_name("DAG id", dag_id), require_name("run id", run_id))
    if run is None:
        raise unknown_run(dag_id, run_id)
    index = require_count("map_index", map_index, -1)
    task = await row_with(db, TASK, run=run.id, task_id=name, map_index=index)
    if task and (question := question_of(task)):
        return run, task, question
    known = [each.task_id for each in (await self.session.spec(dag_id, run.version)).tasks]
    if name not in known:
        remedy = suggestion(name, known, "See `runtime tasks list`.")
        raise NotFound(f"DAG {dag_id!r} has no task {name!r} in this run. {remedy}")
    raise Conflict(
        f"Task {task_id!r} of run {run_id!r} is not waiting for an approval. "
        "See `runtime tasks why`."
    )


def _choose(form: Form, approved: bool | None, options: list[str]) -> list[str]:
    if not isinstance(approved, bool | None) or (approved is None) != bool(options):
        raise InvalidInput("Answer with `approved`, true or false, or with `options`: not both.")
    chosen = list(dict.fromkeys(options)) if approved is None else form.options_for(approved)
    if not form.allows(chosen):
        raise InvalidInput(f"{chosen!r:.80} does not answer this. Choose {form.expected()}.")
    return chosen


def _described(task: TaskRow, chosen: list[str], comment: str) -> str:
    name = task.task_id if task.map_index < 0 else f"{task.task_id}[{task.map_index}]"
    remark = " ".join(filter(str.isprintable, mask(str(comment)).split()))
    return f"{name}: {', '.join(chosen)}. {remark}".strip()
