"""Reads and writes the state stores of tasks and assets, which are rows of the table of steps."""

from __future__ import annotations

from typing import Any

from runtime.sdk.protocol import GetState, SetState, StateOwner
from runtime.stores.queries.reader import Reader, row_with
from runtime.stores.table import Batch
from runtime.stores.tables.steps import NO_RUN, STATE, STEP, UNTIL_SUCCESS, StepRow


async def read(db: Reader, run: int, ask: GetState) -> bytes | None:
    row = await row_with(db, STEP, **_place(run, ask.owner), key=ask.key)
    return row.value if row else None


def change(run: int, ask: SetState, now: float) -> Batch:
    batch, place = Batch(), _place(run, ask.owner)
    if ask.key is None:
        batch.delete(STEP, **place)
    elif ask.value is None:
        batch.delete(STEP, **place, key=ask.key)
    else:
        row = StepRow(**place, key=ask.key, kind=STATE, name="", state="", value=ask.value)
        row.ended_at, row.due_at = now, ask.expires_at
        row.mark = UNTIL_SUCCESS if ask.ends_with_success else ""
        batch.put(STEP, row)
    return batch


def _place(run: int, owner: StateOwner) -> dict[str, Any]:
    run = NO_RUN if owner.is_asset else run
    return {"run": run, "task_id": owner.name, "map_index": owner.map_index, "space": STATE}
