"""`runtime approve` and `runtime reject`: answer a task that waits for a person's decision."""

from __future__ import annotations

from typing import Annotated

from cyclopts import Parameter

from runtime.cli import output, tables
from runtime.cli.options import Db, MapIndex, connected
from runtime.cli.runs import WhichRun

Comment = Annotated[str, Parameter(help="Why. The task gets it with the decision.")]


async def approve(
    dag_id: str,
    run_id: WhichRun,
    task_id: str,
    /,
    *,
    map_index: MapIndex = None,
    comment: Comment = "",
    db: Db = None,
) -> None:
    """Approve a task that waits for a decision.

    For example:
      runtime approve release latest sign_off --comment "Checked the totals"
    """
    await _decide(db, dag_id, run_id, task_id, map_index, comment, approved=True)


async def reject(
    dag_id: str,
    run_id: WhichRun,
    task_id: str,
    /,
    *,
    map_index: MapIndex = None,
    comment: Comment = "",
    db: Db = None,
) -> None:
    """Reject a task that waits for a decision.

    For example:
      runtime reject release latest sign_off --comment "March is missing"
    """
    await _decide(db, dag_id, run_id, task_id, map_index, comment, approved=False)


async def _decide(
    db: str | None,
    dag_id: str,
    run_id: str,
    task_id: str,
    map_index: int | None,
    comment: str,
    *,
    approved: bool,
) -> None:
    index = -1 if map_index is None else map_index
    async with connected(db) as client:
        run = await client.find_run(dag_id, run_id)
        await run.task(task_id, index)  # A mistyped name gets a suggestion.
        await client.decide(dag_id, run.run_id, task_id, approved, map_index=index, comment=comment)
    verdict = "Approved" if approved else "Rejected"
    output.say(f"{verdict} {tables.label(task_id, index)} in {run.run_id}.")
