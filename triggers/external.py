"""What a task needs of other DAGs, how that is judged, and the trigger that waits for it."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import aclosing
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec
from msgspec import Struct

from runtime.states import FINISHED
from runtime.triggers.base import BaseTrigger, TriggerEvent
from runtime.triggers.host import EVER, Input, OtherDags, RunStatus, current_host

Verdict = Literal["met", "waiting", "skipped", "failed"]

NO_RUN = "no run"
ABSENT = "absent"
"""The state of a task that a finished run does not have."""

_RANK = {"met": 0, "waiting": 1, "skipped": 2, "failed": 3}
_ENDED = ("success", "failed", "cancelled")
_FINAL = FINISHED | {ABSENT}
_NAMED = 3


class Need(Struct, frozen=True, omit_defaults=True, tag="need"):
    """Runs of one DAG, chosen by id or by a closed span of logical dates, and their states."""

    dag_id: str
    task_ids: tuple[str, ...] = ()
    group_id: str | None = None
    project: str | None = None
    span: tuple[float, float] | None = None
    run_id: str | None = None
    runs: Literal["all", "any", "latest"] = "all"
    allowed: tuple[str, ...] = ("success",)
    failed: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()
    must_exist: bool = False


class Condition(Struct, frozen=True, tag="condition"):
    """Needs on other DAGs, joined so that all or any must be met."""

    how: Literal["all", "any"]
    parts: tuple[Need | Condition, ...]

    @property
    def has_choice(self) -> bool:
        nested = (part.has_choice for part in self.parts if isinstance(part, Condition))
        return self.how == "any" or any(nested)

    def needs(self) -> Iterator[Need]:
        for part in self.parts:
            yield from [part] if isinstance(part, Need) else part.needs()


class Finding(Struct):
    """How one run, or one of its tasks, stands against a need."""

    verdict: Verdict
    state: str
    dag_id: str
    logical_date: float | None = None
    run_id: str | None = None
    task_id: str | None = None

    def __str__(self) -> str:
        name = f"{self.dag_id}.{self.task_id}" if self.task_id else self.dag_id
        if self.run_id is None and self.logical_date is not None:
            return f"{name} for {datetime.fromtimestamp(self.logical_date, UTC)}: {self.state}"
        return f"{name}{f' in run {self.run_id}' if self.run_id else ''}: {self.state}"


class Judgement(Struct):
    """The verdict on a condition, with what is still unmet."""

    verdict: Verdict
    unmet: list[Finding] = []
    seen: list[Input] = []  # What the verdict rests on.

    def event(self) -> dict[str, Any]:
        """For the task that waited. The leader records its `inputs` as consumed."""
        inputs = msgspec.to_builtins(self.seen)
        return {"verdict": self.verdict, "reason": str(self), "inputs": inputs}

    def __str__(self) -> str:
        named = [str(each) for each in self.unmet if each.verdict == self.verdict]
        more = f"; and {len(named) - _NAMED} more" if len(named) > _NAMED else ""
        return "; ".join(named[:_NAMED]) + more


def decide(part: Need | Condition, judged: Mapping[Need, Judgement]) -> Judgement:
    if isinstance(part, Need):
        return judged[part]
    return _combine(part.how, [decide(each, judged) for each in part.parts])


async def judge(need: Need, dags: OtherDags) -> Judgement:
    task_ids = await _tasks_of(need, dags)
    if isinstance(task_ids, str):
        return _alone(Finding("failed" if need.must_exist else "waiting", task_ids, need.dag_id))
    since, until = need.span or (None, None)
    runs = await dags.runs(
        need.dag_id, since=since, until=until, run_id=need.run_id, task_ids=task_ids
    )
    newest = {run.logical_date: run for run in runs}  # A date's newest run replaces the others.
    is_window = need.span is not None and since != until
    expected = await dags.expected_runs(need.dag_id, since or 0, until or 0) if is_window else None
    dates = _dates(need, expected, newest)
    if not dates and need.runs != "all":
        return _alone(Finding("failed", "no run is due in the window", need.dag_id))
    judged = [_judge_run(need, date, newest.get(date), task_ids) for date in dates]
    whole = _combine("any" if need.runs == "any" else "all", judged)
    if is_window and expected is None and need.runs != "any" and whole.verdict == "met":
        # With no timetable, a run that comes late would have counted too.
        first = dates[-1] if need.runs == "latest" else since
        names = task_ids or [""]
        whole.seen += [Input(need.dag_id, "", name, first, _accepts(need), until) for name in names]
    return whole


async def _tasks_of(need: Need, dags: OtherDags) -> list[str] | str:
    """The tasks to look at or, as text, what is missing."""
    project = await dags.project(need.dag_id)
    if project is None:
        return "there is no such DAG"
    if need.project not in (None, project):
        return f"it is in project {project!r}, not {need.project!r}"
    if need.group_id:
        members = await dags.task_ids(need.dag_id, need.group_id)
        return members or f"it has no tasks in a group {need.group_id!r}"
    known = await dags.task_ids(need.dag_id) if need.must_exist else need.task_ids
    unknown = set(need.task_ids).difference(known or ())
    return f"it has no task {min(unknown)!r}" if unknown else list(need.task_ids)


def _dates(
    need: Need, expected: list[float] | None, newest: dict[float | None, RunStatus]
) -> list[float | None]:
    """The logical dates whose runs count. None stands for a run that has yet to appear."""
    if need.span is None:
        return list(newest) or [None]
    if need.span[0] == need.span[1]:
        return [need.span[0]]
    found = sorted(date for date in newest if date is not None)
    if need.runs == "any":
        return [*found, None] if expected is None else [*sorted({*found, *expected})]
    dates: list[float | None] = [*(expected or found)]
    if expected is None and not found:
        return [None]
    return dates[-1:] if need.runs == "latest" else dates


def _judge_run(
    need: Need, date: float | None, run: RunStatus | None, task_ids: list[str]
) -> Judgement:
    if run is None:
        return _alone(Finding("waiting", NO_RUN, need.dag_id, date))
    rowless = [ABSENT if run.state in _ENDED else "none"]
    states = [(task, state) for task in task_ids for state in run.tasks.get(task, rowless)]
    findings = [
        Finding(
            _verdict(need, state),
            state,
            need.dag_id,
            logical_date=date,
            run_id=run.run_id,
            task_id=task or None,
        )
        for task, state in states or [("", run.state)]
    ]
    whole = _combine("all", [_alone(finding) for finding in findings])
    if whole.verdict != "waiting":
        ended = (f for f in findings if f.verdict == whole.verdict and f.state in _FINAL)
        on = None if need.span is None else date
        whole.seen = [
            Input(need.dag_id, run.run_id, task_id, on, _accepts(need))
            for task_id in dict.fromkeys(finding.task_id or "" for finding in ended)
        ]
    return whole


def _accepts(need: Need) -> tuple[str, ...]:
    return need.allowed + need.skipped


def _verdict(need: Need, state: str) -> Verdict:
    if state in need.allowed:
        return "met"
    return "failed" if state in need.failed else "skipped" if state in need.skipped else "waiting"


def _alone(finding: Finding) -> Judgement:
    return Judgement(finding.verdict, [] if finding.verdict == "met" else [finding])


def _combine(how: str, parts: list[Judgement]) -> Judgement:
    if not parts:
        return Judgement("met")
    pick = max if how == "all" else min
    verdict = pick(parts, key=lambda part: _RANK[part.verdict]).verdict
    unmet = [] if verdict == "met" else [finding for part in parts for finding in part.unmet]
    return Judgement(verdict, unmet, [i for p in parts if p.verdict == verdict for i in p.seen])


class ExternalTrigger(BaseTrigger):
    """Fires with a verdict and its reason, once a `Condition`, given as plain data, is decided."""

    shareable = True

    def __init__(self, condition: dict[str, Any]) -> None:
        self.condition = condition

    async def run(self) -> AsyncIterator[TriggerEvent]:
        condition, judged = msgspec.convert(self.condition, Condition), dict[Need, Judgement]()
        dag_ids = sorted({need.dag_id for need in condition.needs()})
        self.log.info("Waiting for %s.", ", ".join(dag_ids))
        followers = [asyncio.create_task(_follow(each, condition, judged)) for each in dag_ids]
        try:
            done, _ = await asyncio.wait(followers, return_when=asyncio.FIRST_COMPLETED)
            judgement = done.pop().result()
        finally:
            for follower in followers:
                follower.cancel()
            await asyncio.gather(*followers, return_exceptions=True)
        yield TriggerEvent(judgement.event())


async def _follow(dag_id: str, condition: Condition, judged: dict[Need, Judgement]) -> Judgement:
    """Judge the needs of one DAG whenever their runs change, until the condition is decided."""
    host, needs = current_host.get(), set(condition.needs())
    own = [need for need in needs if need.dag_id == dag_id]
    spans = [need.span or EVER for need in own if need.run_id is None]
    run_ids = [need.run_id for need in own if need.run_id is not None]
    async with aclosing(host.changes(dag_id, spans, run_ids)) as changes:
        while True:
            await anext(changes)
            judged |= {need: await judge(need, host) for need in own}
            if len(judged) == len(needs):
                judgement = decide(condition, judged)
                if judgement.verdict != "waiting":
                    return judgement
