"""Proves a switch on the team's own history.

The recent runs are adopted into a throwaway store. Each task instance is then rendered from that
store just as an attempt would be, and is not run.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from runtime.adoption import verify_fields, verify_graph, verify_schedule
from runtime.adoption.findings import DagFindings, Difference
from runtime.adoption.rows import label
from runtime.adoption.transfer import last_tick
from runtime.adoption.values import NotAdoptable, json_value
from runtime.commands.load_report import FoundDag
from runtime.loading.code_cache import DagCodeCache, LoadFailed
from runtime.local import attempts
from runtime.local.channel import LocalChannel
from runtime.local.deployed import DeployedStore
from runtime.local.replay import Replay
from runtime.sdk import codec, protocol
from runtime.sdk.masking import mask
from runtime.sdk.model.context import Context
from runtime.sdk.model.dag import BaseDAG
from runtime.sdk.model.task_runtime import TaskRuntime
from runtime.sdk.spec import ScheduleSpec
from runtime.sdk.timetables.schedule import Schedule, Tick
from runtime.settings import Settings
from runtime.stores.airflow_history import runs, state
from runtime.stores.airflow_history.runs import AirflowRun, RunContents
from runtime.stores.airflow_history.schema import AirflowDatabase

LOOK_BACK = 100
"""How many runs before the compared ones their templates can read."""

INDEXES = 20
"""How many instances of a mapped task are compared in each run."""


class Evidence(Struct):
    """What Airflow stored of one DAG."""

    found: FoundDag
    dag: state.AirflowDag
    version: Any
    serialized: dict[str, Any] | None
    last_tick: Tick | None
    scheduled: list[AirflowRun]
    recent: list[AirflowRun]
    task_ids: dict[str, set[str]] = {}  # By run id.
    rendered: list[tuple[str, str, int, Any]] = []  # Run id, task id, map index and JSON.


async def gather(
    airflow: AirflowDatabase, found: FoundDag, dag: state.AirflowDag, count: int
) -> Evidence:
    version, serialized = await state.serialized_dag(airflow, dag.dag_id) or (None, None)
    spec, now = found.spec.schedule, dag.parsed_at or 0.0
    schedule = None if spec.is_custom else Schedule(spec, now)
    evidence = Evidence(
        found=found,
        dag=dag,
        version=version,
        serialized=serialized,
        last_tick=await last_tick(airflow, dag.dag_id, schedule, now),
        scheduled=await runs.latest_runs(airflow, dag.dag_id, ["scheduled"], count),
        recent=[],
    )
    async for page in runs.pages_of_runs(airflow, dag.dag_id, count):
        evidence.recent += page
        contents = RunContents(airflow, dag.dag_id, page)
        for run_id, task_id, _, instance_state, *_ in await contents.instances():
            if instance_state != "removed":
                evidence.task_ids.setdefault(run_id, set()).add(task_id)
        async for rows in contents.rendered():
            evidence.rendered += [(r[0], r[1], r[2], r[3]) for r in rows if r[2] < INDEXES]
    return evidence


class _NotingChannel(LocalChannel):
    """Notes what a rendering reads that may have changed since Airflow read it."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.read: dict[str, None] = {}

    def ask_blocking(self, request: protocol.Request[Any]) -> Any:
        match request:
            case protocol.GetVariable(key):
                self.read[f"the variable {key!r}"] = None
            case protocol.GetConnection(conn_id):
                self.read[f"the connection {conn_id!r}"] = None
            case protocol.GetPreviousRun() | protocol.GetXCom(include_prior_dates=True):
                self.read["earlier runs"] = None
        return super().ask_blocking(request)


class _StillStore(DeployedStore):
    """Nothing changes in it, so a run's rows are read once, and not for each of its tasks."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        for name in ("contents", "lengths"):
            setattr(self, name, functools.lru_cache(maxsize=1)(getattr(self, name)))


class Verifier:
    """Owns the throwaway store and the DAGs that are imported from it. Its methods block."""

    def __init__(self, settings: Settings) -> None:
        self._store = _StillStore(settings)
        self._library = DagCodeCache(settings.import_timeout)

    def close(self) -> None:
        self._library.close()
        self._store.close()

    def compare(self, evidence: Evidence) -> DagFindings:
        spec, source = evidence.found.spec, evidence.found.source
        findings = DagFindings(spec.dag_id, source.path)
        findings.compared["run"] = len(evidence.recent)
        channel = LocalChannel(source.semantics, store=self._store)
        try:
            dag = self._library.load_blocking(source, spec.dag_id, channel)
        except LoadFailed as error:
            findings.add(Difference("load", "its file", "loads", mask(str(error))))
            return findings
        self._compare_schedule(findings, evidence, dag)
        if evidence.serialized is None:
            findings.skip("Edges, as Airflow has not stored the DAG.")
        else:
            verify_graph.compare_graph(findings, spec, evidence.serialized)
        is_present = {(d.kind, d.subject) for d in findings.differences if d.kind != "schedule"}
        for run in evidence.recent:
            if task_ids := evidence.task_ids.get(run.run_id):
                verify_graph.compare_task_ids(findings, spec, task_ids, run.run_id)
            self._compare_fields(findings, evidence, dag, run)
        if not evidence.rendered:
            cause = "has kept none" if evidence.recent else "has not run it"
            findings.skip(f"Rendered fields, as Airflow {cause}.")
        _set_aside_earlier(findings, evidence, is_present)
        return findings

    def _compare_schedule(self, findings: DagFindings, evidence: Evidence, dag: BaseDAG) -> None:
        spec = evidence.found.spec.schedule

        def build(changed: ScheduleSpec) -> Schedule:
            return Schedule(changed, evidence.dag.parsed_at or 0.0, dag.timetable)

        try:
            verify_schedule.compare_runs(findings, spec, build, evidence.scheduled)
            verify_schedule.compare_next(findings, spec, build, evidence.last_tick, evidence.dag)
        except Exception as error:  # A custom timetable is the team's code.
            findings.add(Difference("schedule", "its timetable", "works", _raised(error)))

    def _compare_fields(
        self, findings: DagFindings, evidence: Evidence, dag: BaseDAG, run: AirflowRun
    ) -> None:
        rows = [row for row in evidence.rendered if row[0] == run.run_id and dag.has_task(row[1])]
        replay = Replay(self._store, dag.dag_id, run.run_id) if rows else None
        for _, task_id, index, stored in sorted(rows, key=lambda row: row[1:3]):
            assert replay
            with contextlib.suppress(NotAdoptable):
                if theirs := json_value(stored):
                    self._compare_instance(findings, replay, dag, (task_id, index), theirs)

    def _compare_instance(
        self,
        findings: DagFindings,
        replay: Replay,
        dag: BaseDAG,
        name: tuple[str, int],
        theirs: dict[str, Any],
    ) -> None:
        def render() -> tuple[Any, _NotingChannel]:
            work = replay.attempt(dag, *name)
            channel = _NotingChannel(dag, work, self._store)
            context = Context(TaskRuntime(work, dag, channel))
            return attempts.render(dag.get_task(name[0]).fresh_copy(), context), channel

        task_id, run_id = name[0], replay.run.run_id
        try:
            task, channel = render()
        except codec.CodecError as error:
            return findings.skip(f"The fields of {task_id}: {error}")
        except (Exception, SystemExit) as error:
            subject = f"the fields of {task_id}"
            return findings.add(Difference("template", subject, "rendered", _raised(error)), run_id)
        for field, value in theirs.items():
            subject, ours = f"{field} of {task_id}", getattr(task, field, None)
            if field not in task.template_fields and not hasattr(task, field):
                if value:
                    findings.skip(f"{subject}, which its operator here does not have.")
            elif verify_fields.is_same(ours, value):
                findings.compared["field"] += 1
            elif not verify_fields.can_compare(ours):
                findings.skip(f"{subject}, which holds an object that Airflow stores only in part.")
            elif _differs_again(ours, field, render):
                findings.skip(f"{subject}, which comes out differently each time.")
            else:
                findings.compared["field"] += 1
                shown = verify_fields.shown(value), verify_fields.shown(ours)
                hints = [f"The values are those of {label(*name)}."] if name[1] >= 0 else []
                if channel.read:
                    read = ", ".join(channel.read)
                    hints.append(f"The task reads {read}, which may have changed since that run.")
                difference = Difference("template", subject, *shown, hint=" ".join(hints) or None)
                findings.add(difference, run_id)


def _differs_again(ours: Any, field: str, render: Callable[[], tuple[Any, Any]]) -> bool:
    """As one does that reads the clock, or makes a random id."""
    try:
        again = getattr(render()[0], field, None)
    except Exception:
        return False
    return verify_fields.shown(again) != verify_fields.shown(ours)


def _set_aside_earlier(
    findings: DagFindings, evidence: Evidence, is_present: set[tuple[Any, str]]
) -> None:
    """The team edited the DAG after those runs, and what Airflow did after the edit agrees."""
    is_current = {
        run.run_id: run.version is None or run.version == evidence.version
        for run in (*evidence.recent, *evidence.scheduled)
    }
    has_current = {
        "tasks": evidence.serialized is not None,
        "schedule": any(is_current[run.run_id] for run in evidence.scheduled),
        "template": any(is_current[row[0]] for row in evidence.rendered),
    }
    for each in [each for each in findings.differences if each.runs]:
        if any(map(is_current.get, each.runs)) or (each.kind, each.subject) in is_present:
            continue
        if has_current[each.kind]:
            findings.differences.remove(each)
            findings.earlier.append(each)
        else:
            remark = "The DAG has changed in Airflow since these runs, and has not run there again."
            each.hint = f"{each.hint or ''} {remark}".strip()


def _raised(error: BaseException) -> str:
    return mask(f"raises {type(error).__name__}: {error}")
