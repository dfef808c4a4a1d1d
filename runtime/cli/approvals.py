"""`runtime approve`, `reject` and `answer`: answer a task that waits for a person's decision."""

from __future__ import annotations

from typing import Annotated, Any

from cyclopts import Parameter

from runtime.cli import output, tables
from runtime.cli.options import Db, MapIndex, connected
from runtime.cli.reading import object_argument
from runtime.cli.runs import WhichRun
from runtime.errors import InvalidInput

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
    await _decide(db, dag_id, run_id, task_id, map_index, comment, "Approved", approved=True)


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
    await _decide(db, dag_id, run_id, task_id, map_index, comment, "Rejected", approved=False)


async def answer(
    dag_id: str,
    run_id: WhichRun,
    task_id: str,
    /,
    *options: Annotated[str, Parameter(name="OPTION...")],
    params: Annotated[str | None, Parameter(metavar="JSON")] = None,
    map_index: MapIndex = None,
    comment: Comment = "",
    db: Db = None,
) -> None:
    """Answer a task that offers options or has fields.

    For example:
      runtime answer cleanup latest choose archive --params '{"days": 30}'

    Parameters
    ----------
    options
        The option to choose, or several if the task takes several.
    params
        The values of its fields: a JSON object, or @FILE that holds one.
    """
    if not options:
        raise InvalidInput("Name the option to choose, after the task.")
    given = None if params is None else object_argument("--params", params)
    await _decide(
        db, dag_id, run_id, task_id, map_index, comment, "Answered", options=options, params=given
    )


async def _decide(
    db: str | None,
    dag_id: str,
    run_id: str,
    task_id: str,
    map_index: int | None,
    comment: str,
    verb: str,
    **answer: Any,
) -> None:
    index = -1 if map_index is None else map_index
    async with connected(db) as client:
        run = await client.find_run(dag_id, run_id)
        await run.task(task_id, index)  # A mistyped name gets a suggestion.
        await client.decide(dag_id, run.run_id, task_id, map_index=index, comment=comment, **answer)
    output.say(f"{verb} {tables.label(task_id, index)} in {run.run_id}.")
