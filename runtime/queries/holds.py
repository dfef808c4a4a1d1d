"""Which live runs a deployment would hold, told from the store alone."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from runtime.commands.load_report import FoundDag
from runtime.core.code_choice import Code, choose_code
from runtime.core.dag_index import DagIndex
from runtime.states import FINISHED
from runtime.stores.queries.dags import find_version, source_of, spec_of
from runtime.stores.queries.reader import Reader
from runtime.stores.queries.runs import contents
from runtime.stores.tables.runs import LIVE, RUN, RunRow


class ForeseenHold(Struct):
    """A live run, and why each of some unfinished tasks would be held once it is ready."""

    dag_id: str
    run_id: str
    held: dict[str, str]


async def foreseen_holds(db: Reader, dags: Sequence[FoundDag]) -> list[ForeseenHold]:
    found = {each.spec.dag_id: each for each in dags}
    by_version: dict[tuple[str, int], list[RunRow]] = {}
    # Those that have not begun take the newest version.
    for run in await db.select(RUN, f"WHERE {LIVE} AND started_at IS NOT NULL ORDER BY id"):
        if run.dag_id in found:
            by_version.setdefault((run.dag_id, run.version), []).append(run)
    holds = []
    for (dag_id, version), runs in sorted(by_version.items()):
        if reasons := await _reasons(db, found[dag_id], version):
            holds += await _among(db, runs, reasons)
    return holds


async def _reasons(db: Reader, new: FoundDag, version: int) -> dict[str, str]:
    row = await find_version(db, new.spec.dag_id, version)
    if row is None:
        return {}
    own = DagIndex(spec_of(row), version, source_of(row))
    present = Code(DagIndex(new.spec, 0, new.source), new.source)
    with_code = (task.task_id for task in own.spec.tasks if not task.is_empty)
    choices = ((task_id, choose_code(own, task_id, present=present)) for task_id in with_code)
    return {task_id: code.hold for task_id, code in choices if code.hold}


async def _among(db: Reader, runs: list[RunRow], reasons: dict[str, str]) -> list[ForeseenHold]:
    stored, holds = await contents(db, [run.id for run in runs]), []
    for run in runs:
        tasks, expansions = stored[run.id]
        ended = Counter(row.task_id for row in tasks if row.state in FINISHED)
        lengths = {row.task_id: row.length for row in expansions}
        held = {name: why for name, why in reasons.items() if ended[name] < lengths.get(name, 1)}
        if held:
            holds.append(ForeseenHold(run.dag_id, run.run_id, held))
    return holds
