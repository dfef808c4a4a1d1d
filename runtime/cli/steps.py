"""`runtime tasks steps`, `stream` and `answer`: the commands for durable tasks."""

from __future__ import annotations

import json
from functools import partial

from runtime.cli import output
from runtime.cli.listing import FIRST_PAGE, Listing, Paging
from runtime.cli.options import Db, Json, MapIndex, connected
from runtime.cli.reading import json_argument
from runtime.cli.runs import WhichRun
from runtime.queries.steps import StepView
from runtime.sdk.steps import Kind


def _outcome(step: StepView) -> object:
    if step.error or step.state == "cancelled":
        return step.error
    if step.state == "success":
        return None if step.result is None else json.dumps(step.result, ensure_ascii=False)
    return step.child.run_id if step.child else step.due_at and f"until {output.cell(step.due_at)}"


STEPS = Listing[StepView](
    {
        "key": lambda step: step.key,
        "kind": lambda step: step.kind,
        "name": lambda step: step.name,
        "state": lambda step: step.state,
        "tries": lambda step: step.tries,
        "started": lambda step: step.started_at,
        "took": lambda step: output.elapsed(step.started_at, step.ended_at),
        "result": _outcome,
    },
    "The task has recorded no steps.",
)


async def steps(
    dag_id: str,
    run_id: WhichRun,
    task_id: str,
    /,
    *,
    map_index: MapIndex = None,
    kind: Kind | None = None,
    db: Db = None,
    paging: Paging = FIRST_PAGE,
) -> None:
    """List a task's durable steps and waits, with their results.

    Parameters
    ----------
    kind
        Only the calls of this kind.
    """
    async with connected(db) as client:
        run = await client.find_run(dag_id, run_id)
        fetch = partial(run.list_steps, task_id, _index(map_index), kind=kind)
        await STEPS.show(partial(fetch, whole=paging.as_json), paging)


async def stream(
    dag_id: str,
    run_id: WhichRun,
    task_id: str,
    /,
    *,
    map_index: MapIndex = None,
    after: str | None = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Print what a task emits, as a line of JSON each, until it has ended.

    Parameters
    ----------
    after
        Go on from the value with this id, which --json shows.
    """
    async with connected(db) as client:
        run = await client.find_run(dag_id, run_id)
        async for event in run.stream_events(task_id, _index(map_index), after=after):
            output.say(output.to_json(event if as_json else event.value))


async def answer(
    dag_id: str,
    run_id: WhichRun,
    task_id: str,
    payload: str = "null",
    /,
    *,
    name: str | None = None,
    map_index: MapIndex = None,
    db: Db = None,
) -> None:
    """Answer the `durable.receive` that a task waits in. The first answer stands.

    For example:
      runtime tasks answer chat latest agent '"Lisbon"'

    Parameters
    ----------
    payload
        The answer, as JSON.
    name
        The signal, if the task waits for several.
    """
    value = json_argument("The answer", payload)
    async with connected(db) as client:
        run = await client.find_run(dag_id, run_id)
        await run.answer(task_id, value, name=name, map_index=_index(map_index))
    output.say(f"Answered {task_id}.")


def _index(map_index: int | None) -> int:
    return -1 if map_index is None else map_index
