"""Gets a tick past rows that the database will never take, failing only their runs."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

from runtime.core.changes import Changes
from runtime.core.model import Instance
from runtime.sdk.workloads import Error
from runtime.states import FAILED, FINISHED
from runtime.stores.errors import BatchRefused
from runtime.stores.table import Batch
from runtime.stores.tables.runs import XCOM

if TYPE_CHECKING:
    from runtime.engine.engine import Engine

log = logging.getLogger("runtime")


async def salvage(engine: Engine, changes: Changes, refusal: BatchRefused) -> Changes:
    """Commit each instance's XComs alone, and then the rest. Return the changes as committed.

    XComs are the only rows that task code shapes freely. Committing them early is harmless: a new
    try begins by deleting them.
    """
    core = engine.core
    log.error("The database refused a commit (%s). Looking for the cause.", refusal)
    core.changes = changes
    xcoms, changes.xcoms = changes.xcoms, {}
    for key, values in xcoms.items():
        part = Batch()
        part.put_values(XCOM, [(*key, name, value) for name, value in values.items()])
        try:
            await engine.commit(part)
        except BatchRefused as cause:
            reason = f"The database refuses an XCom of task {key[1]!r}: {cause}"
            _fail(engine, key[0], changes.instances.get(key), reason)
    await engine.commit(core.take_changes().seal())
    engine.resources.values.clear()
    return changes


def _fail(engine: Engine, key: int, instance: Instance | None, reason: str) -> None:
    core = engine.core
    if instance and instance.state in FINISHED:
        instance.state, instance.ensure_detail().error = FAILED, Error("BatchRefused", reason)
    if run := core.runs.live.get(key):
        core.runs.halt(run, FAILED, reason)
    elif run := core.changes.runs.get(key):
        run.row.state, run.ensure_detail().error = FAILED, reason
