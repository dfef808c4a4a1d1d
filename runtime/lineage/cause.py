"""Follows a failed or waiting task, through its DAG and across others, to where it began."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING

from msgspec import Struct

from runtime.commands import Explain
from runtime.errors import NotFound, unknown_run
from runtime.lineage.edges import Node, name_of
from runtime.lineage.graph import LineageGraph
from runtime.lineage.history import Past, Present
from runtime.lineage.records import Cause, CauseStep
from runtime.lineage.waits import awaited
from runtime.queries.records import when
from runtime.sdk.spec import TaskSpec
from runtime.sdk.steps import DROPPED
from runtime.states import CANCELLED, FAILED, NONE, SKIPPED, SUCCESS, UPSTREAM_FAILED
from runtime.stores.queries.dags import find_dag
from runtime.stores.queries.steps import record_of
from runtime.stores.tables.runs import RunRow
from runtime.triggers.external import NO_RUN, Finding, decide, judge

if TYPE_CHECKING:
    from runtime.session.session import Session

DONE = (SUCCESS, SKIPPED)
EXPLAINED = 20
"""For how many waiting roots the leader is asked what holds them."""

_GRAVITY = {FAILED: 0, CANCELLED: 1, UPSTREAM_FAILED: 2, NONE: 4, SUCCESS: 5, SKIPPED: 6}


class _Run(Struct):
    """A run, with its tasks and their states at the moment that is asked about."""

    row: RunRow
    tasks: dict[str, TaskSpec]
    states: dict[str, tuple[str, int]]  # Of each task's gravest instance, with its map index.

    def state(self, task_id: str) -> str:
        return self.states.get(task_id, (NONE, -1))[0]

    def step(self, task_id: str | None = None) -> CauseStep:
        row = self.row
        state, index = self.states.get(task_id, (NONE, -1)) if task_id else (row.state, -1)
        return CauseStep(
            dag_id=row.dag_id,
            state=state,
            project=None,
            task_id=task_id,
            map_index=index,
            run_id=row.run_id,
            logical_date=when(row.logical_date),
        )


class CauseSearch:
    """Asks about the present, unless it is given a moment."""

    def __init__(self, session: Session, graph: LineageGraph, moment: float | None) -> None:
        self._session, self._graph, self._is_now = session, graph, moment is None
        self._states = Present(session) if moment is None else Past(session, moment)
        self._runs: dict[tuple[str, str], _Run] = {}

    async def cause(self, target: Node, run_id: str | None, depth: int | None) -> Cause:
        first = await self._first(target, run_id)
        steps, pending, places = [first], deque([(first, 0)]), {_identity(first): 0}
        cut_short = set()
        while pending:
            step, level = pending.popleft()
            reasons = [self._shown(reason) for reason in await self._reasons(step)]
            if reasons and level == depth:
                step.note = "More lies behind this. Ask with a greater depth."
                cut_short.add(_identity(step))
                continue
            for reason in reasons:
                if places.setdefault(_identity(reason), len(steps)) == len(steps):
                    steps.append(reason)
                    pending.append((reason, level + 1))
                step.because.append(places[_identity(reason)])
            step.because = list(dict.fromkeys(step.because))
        await self._graph.read_dags(step.dag_id for step in steps)
        for step in steps:
            step.project = inside.project if (inside := self._graph.dags[step.dag_id]) else None
        roots = [] if first.state in DONE else [step for step in steps if not step.because]
        for root in roots[:EXPLAINED]:
            if self._is_now and _identity(root) not in cut_short:
                await self._explain(root)
        return Cause(steps, roots)

    def _shown(self, step: CauseStep) -> CauseStep:
        if node := self._graph.stand_in(step.dag_id):
            return CauseStep(name_of(node), "hidden", note="This is a DAG that you may not see.")
        return step

    async def _first(self, target: Node, run_id: str | None) -> CauseStep:
        dag_id, name = target
        run_id = run_id or await self._states.telling_run(dag_id)
        if run_id is None:
            return CauseStep(dag_id, NO_RUN)
        run = await self._run(dag_id, run_id)
        if not name:
            return run.step()
        members = (await self._session.spec(dag_id, run.row.version)).members(name)
        if not members:
            raise NotFound(f"Run {run_id!r} has no task {name!r}. Name another run.")
        return run.step(min(members, key=lambda task: _GRAVITY.get(run.state(task), 3)))

    async def _run(self, dag_id: str, run_id: str) -> _Run:
        if known := self._runs.get((dag_id, run_id)):
            return known
        row = await self._states.run(dag_id, run_id)
        if row is None:
            raise unknown_run(dag_id, run_id)
        spec = await self._session.spec(dag_id, row.version)
        found = await self._states.instances(row.id)
        found = sorted(found, key=lambda each: (-_GRAVITY.get(each[1], 3), -each[2]))
        states = {task_id: (state, index) for task_id, state, index in found}
        run = self._runs[dag_id, run_id] = _Run(row, {t.task_id: t for t in spec.tasks}, states)
        return run

    async def _reasons(self, step: CauseStep) -> list[CauseStep]:
        """Fill in the step's own error, and give what lies behind it."""
        if step.run_id is None:
            return await self._starters(step) if step.state == NO_RUN else []
        run = await self._run(step.dag_id, step.run_id)
        if step.task_id is None:
            step.error = run.row.decode_detail().error
            quiet = (*DONE, NONE, UPSTREAM_FAILED, CANCELLED)
            troubled = [task for task in run.tasks if run.state(task) not in quiet]
            return [] if step.state == SUCCESS else [*map(run.step, troubled)]
        if step.task_id not in run.tasks:
            step.note = "This run has no such task."
            return []
        if step.state != NONE:
            view = await self._states.instance(run.row.id, step.task_id, step.map_index)
            step.error, step.traceback, step.note = view.error, view.traceback, view.note
        task = run.tasks[step.task_id]
        if step.state in (NONE, UPSTREAM_FAILED):
            parents = dict.fromkeys((*task.upstream, *task.setups))
            return [run.step(parent) for parent in parents if run.state(parent) not in DONE]
        if step.state == SUCCESS:
            return []
        children = await self._children(run, task.task_id, step.map_index)
        return children + await self._unmet(run, task, step.map_index)

    async def _children(self, run: _Run, task_id: str, index: int) -> list[CauseStep]:
        """The runs of `durable.call` that the task waits for, or whose failure ended its try."""
        found = []
        for call in await record_of(self._session.db, (run.row.id, task_id, index), kind="call"):
            is_behind = call.position and call.ended_try is None and self._is_now
            if call.target and not is_behind and call.mark != DROPPED:
                child = await self._states.run(call.name, call.target)
                is_given_up = child and child.state == CANCELLED and not call.position
                if child and child.state != SUCCESS and not is_given_up:
                    found.append((await self._run(call.name, call.target)).step())
        return found

    async def _unmet(self, run: _Run, task: TaskSpec, index: int) -> list[CauseStep]:
        condition = await awaited(self._session, run.row, task, index)
        judged = {need: await judge(need, self._states) for need in condition.needs()}
        verdict = decide(condition, judged)
        unmet = [each for each in verdict.unmet if verdict.verdict in ("waiting", each.verdict)]
        return [await self._step_of(finding) for finding in unmet]

    async def _step_of(self, finding: Finding) -> CauseStep:
        if finding.run_id is None:
            return CauseStep(finding.dag_id, finding.state, logical_date=when(finding.logical_date))
        return (await self._run(finding.dag_id, finding.run_id)).step(finding.task_id)

    async def _starters(self, step: CauseStep) -> list[CauseStep]:
        """For a run that is missing, the troubled tasks that should have started it."""
        dag = await find_dag(self._session.db, step.dag_id)
        if self._is_now and dag and (dag.paused or dag.retired):
            step.note = f"The DAG is {'retired' if dag.retired else 'paused'}."
            return []
        steps, found = self._graph.steps["upstream"], []
        await self._graph.walk([(step.dag_id, "")], "upstream", 2)
        nodes = [node for node, _ in steps.get((step.dag_id, ""), ())]
        nodes += [up for node in nodes if not node[0] for up, _ in steps.get(node, ())]
        for dag_id, task_id in dict.fromkeys(nodes):
            if dag_id and (run_id := await self._states.telling_run(dag_id)):
                found.append((await self._run(dag_id, run_id)).step(task_id))
        return [each for each in found if each.state not in DONE]

    async def _explain(self, step: CauseStep) -> None:
        run = self._runs.get((step.dag_id, step.run_id or ""))
        if run and run.row.ended_at is None and step.state not in (*DONE, FAILED, CANCELLED):
            index = step.map_index if step.map_index >= 0 else None
            step.note = await self._session.submit(Explain(run.row.id, step.task_id, index))


def _identity(step: CauseStep) -> object:
    return step.dag_id, step.run_id, step.logical_date, step.task_id
