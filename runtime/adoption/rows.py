"""Makes our rows of one Airflow run. Nothing here reads or writes a database."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from msgspec import msgpack

from runtime.adoption.configuration import decrypted, state_row
from runtime.adoption.report import Adoption, UnderWay
from runtime.adoption.values import NotAdoptable, arguments_value, conf_value, json_value
from runtime.core.dag_index import DagIndex, IndexedTask
from runtime.core.restore import REJOIN
from runtime.sdk import codec
from runtime.sdk.masking import mask
from runtime.sdk.model.preparing import readable_field
from runtime.sdk.operators.external import RUN_ID_KEY
from runtime.sdk.spec import EVERY_INSTANCE
from runtime.sdk.workloads import ADOPTED_WAIT, Error, Resume
from runtime.states import CANCELLED, FAILED, FINISHED, INTERRUPTED, NONE, QUEUED, SUCCESS
from runtime.stores.airflow_history.runs import AirflowRun
from runtime.stores.airflow_history.schema import moment
from runtime.stores.table import Batch
from runtime.stores.tables.runs import (
    ATTEMPT,
    EXPANSION,
    RENDERED,
    TASK,
    XCOM,
    AttemptRow,
    ExpansionRow,
    RunDetail,
    RunRow,
    TaskDetail,
    UserNote,
)
from runtime.stores.tables.steps import STEP

KINDS = {
    "scheduled": "scheduled",
    "backfill": "backfill",
    "dataset_triggered": "asset_triggered",
    "asset_triggered": "asset_triggered",
}
BRANCH_KEY = "skipmixin_key"
BOOKKEEPING = ("pipeline_inlets", "pipeline_outlets")  # Airflow 2 pushes these for its lineage.
FAILED_THERE = Error("Failed", "It failed in Airflow, which keeps the reason only in the log.")
CUT_OFF = msgpack.encode(Error("Interrupted", "Airflow stopped while this attempt was under way."))

_NOT_BEGUN = (None, "scheduled", "queued", "up_for_retry", "removed")

Name = tuple[str, int]
"""Task id and map index."""


def label(task_id: str, index: int) -> str:
    return task_id if index < 0 else f"{task_id}[{index}]"


class RunRows:
    """Owns what is known of one run until its rows are made.

    Give it the XComs, tries, waits and notes first, then the instances, and then call `finish`.
    """

    def __init__(self, run: AirflowRun, key: int, version: DagIndex, report: Adoption) -> None:
        self.run, self.key = run, key
        self._version, self._report, self._dag_id = version, report, version.spec.dag_id
        self._detail = RunDetail()
        self._details = defaultdict[Name, TaskDetail](TaskDetail)
        self._tries: dict[Name, dict[int, AttemptRow]] = {}
        self._lengths: dict[str, int] = {}
        self._started: dict[Name, bytes] = {}  # The encoded id of the run that it has triggered.
        self._waits: dict[Name, Resume | None] = {}  # None for one that cannot be read.
        self.removed: set[Name] = set()  # Indexes that a shorter list left. None may read them.
        self._is_live = run.is_live
        self.progress = UnderWay(self._dag_id, run.run_id, 0, [])
        try:
            self._conf = codec.encode(conf_value(run.conf))
        except (NotAdoptable, codec.CodecError) as kind:
            self._leave(f"Confs that are {kind}", run.run_id)
            self._conf = codec.encode({})
            if run.is_live:  # It must not go on with another conf.
                self._is_live, self._detail.error = False, f"Its conf in Airflow is {kind}."

    def add_xcom(self, batch: Batch, task_id: str, index: int, key: str, stored: Any) -> int:
        """Returns its size."""
        if key in BOOKKEEPING or (task_id, index) in self.removed:
            return 0
        value = None
        try:
            data = codec.encode(value := json_value(stored))
            self._report.copied["XCom"] += 1
        except (NotAdoptable, codec.CodecError) as kind:
            place = f"{self.run.run_id} {label(task_id, index)} {key}"
            self._leave(f"XComs that are {kind}", place)
            # Its absence would read as None, and a watermark would start again from nothing.
            data = codec.encode(
                codec.Missing(f"The XCom {place} was left in Airflow, as it is {kind}")
            )
        batch.puts.setdefault(XCOM, []).append((self.key, task_id, index, key, data))
        if (task := self._version.tasks.get(task_id)) is None:
            return len(data)
        if key in task.mapped_keys and key != EVERY_INSTANCE:
            detail = self._details[task_id, index]
            length = len(value) if isinstance(value, list | tuple | dict) else -1
            detail.lengths = (detail.lengths or {}) | {key: length}
        elif key == BRANCH_KEY and isinstance(value, dict):
            self._details[task_id, index].skip = _turned_down(task, value)
        elif key == RUN_ID_KEY and isinstance(value, str) and _triggers_a_run(task):
            self._started[task_id, index] = data
        return len(data)

    def add_rendered(self, batch: Batch, task_id: str, index: int, stored: Any) -> int:
        """Returns its size."""
        try:
            fields = json_value(stored) or {}
            shown = {name: readable_field(value) for name, value in fields.items() if value}
            data = msgpack.encode(shown)
        except (NotAdoptable, UnicodeError):
            return 0
        if shown:
            batch.puts.setdefault(RENDERED, []).append((self.key, task_id, index, data))
        return len(data)

    def add_state(self, batch: Batch, task_id: str, index: int, *entry: Any) -> int:
        """Returns its size. It may be the id of a job that the next try must not start again."""
        row = state_row(self.key, task_id, index, *entry)
        batch.put(STEP, row)
        self._report.copied["state value"] += 1
        return len(row.value)

    def add_try(self, row: Sequence[Any]) -> None:
        _, task_id, index, number, state, began, ended = row
        tries = self._tries.setdefault((task_id, index), {})
        number = len(tries) + 1 if number is None else number
        if number and began is not None:
            state = state if state in FINISHED else FAILED
            times = moment(began), moment(ended)
            tries[number] = AttemptRow(self.key, task_id, index, number, state, *times, None)

    async def add_wait(self, row: Sequence[Any], seal: Callable[[bytes], Awaitable[bytes]]) -> None:
        _, task_id, index, method, kwargs, deadline, classpath, arguments = row
        name = task_id, index
        if not self._is_live:
            return
        try:
            if classpath and not arguments.startswith("{"):
                arguments = decrypted(arguments, f"trigger of {self._dag_id}.{label(*name)}")
            wait = {
                "method": method or "",
                "kwargs": arguments_value(kwargs),
                "trigger": classpath and (classpath, arguments_value(arguments)),
                "deadline": moment(deadline),
            }
            self._waits[name] = Resume(ADOPTED_WAIT, await seal(codec.encode(wait)))
        except (NotAdoptable, codec.CodecError) as kind:
            self._waits[name] = None
            self._leave(
                f"Waits with an argument that is {kind}", f"{self.run.run_id} {label(*name)}"
            )

    def add_note(self, task_id: str, index: int, text: str, author: str | None, at: float) -> None:
        detail = self._details[task_id, index] if task_id else self._detail
        detail.user_note = UserNote(mask(text), author, at)
        self._report.copied["note"] += 1

    def add_instance(self, batch: Batch, row: Sequence[Any], *, numbered_early: bool) -> None:
        _, task_id, index, state, number, max_tries, began, ended, index_label = row
        name, task = (task_id, index), self._version.tasks.get(task_id)
        began, ended, number = moment(began), moment(ended), number or 0
        detail, tries = self._details.pop(name, None), self._tries.pop(name, None)
        if state not in FINISHED or state == FAILED or index_label:
            detail = detail or TaskDetail()
            detail.label = index_label and mask(index_label)
            detail.error = FAILED_THERE if state == FAILED else None
        has_place = task and state != "removed" and (index < 0 or task.spec.expand)
        if name in self._waits and state != "running":
            state = "deferred"  # Its trigger may have fired, but its try has begun all the same.
        entry = self._entry(name, state)
        if state not in FINISHED or not has_place:
            tries = tries or {}
            number = _tries_begun(state, number, tries, numbered_early=numbered_early)
            if number and began is not None and number not in tries and not entry:
                end = state if state in FINISHED else FAILED if state == "up_for_retry" else None
                attempt = AttemptRow(
                    self.key, *name, number, end or INTERRUPTED, began, ended, None
                )
                attempt.error = None if end else CUT_OFF
                if end or state not in _NOT_BEGUN:
                    tries[number] = attempt
        elif tries:
            tries = {each: attempt for each, attempt in tries.items() if each < number}
        for attempt in tries.values() if tries else ():
            batch.put(ATTEMPT, attempt)
        if task is None or not has_place:
            # As for a task that a new version of ours removes, its tries and logs stay stored.
            if state not in (None, "removed"):
                reason = "Task instances that the DAG has no place for now (their XComs are kept)"
                self._leave(reason, f"{self.run.run_id} {label(*name)}")
            return
        if index >= self._lengths.get(task_id, 0):
            self._lengths[task_id] = index + 1
        if state in FINISHED:
            self.progress.finished += 1
            if state == FAILED and not self._detail.failed_task_id:
                self._detail.failed_task_id = task_id
        else:
            assert detail
            was_cut_off = state not in _NOT_BEGUN
            if was_cut_off and not entry:
                self.progress.restarted.append(label(*name))
            # What Airflow allows beyond `retries` are the tries from before a clear.
            cleared = min(max((max_tries or 0) - task.spec.retries, 0), number)
            if entry:  # The same try goes on, with its XComs, once the run does.
                detail.entry, detail.resuming, detail.free_tries = entry, True, cleared
            else:
                detail.free_tries, detail.archived = min(cleared + was_cut_off, number), True
                detail.lengths, detail.skip = None, ()
            if entry:
                state, ended = NONE, None
            elif was_cut_off and not self._is_live:
                state, ended = CANCELLED, ended or self.run.ended_at
            elif number or detail.user_note:
                state, began, ended = NONE, None, None
            else:
                return
        data = detail and msgpack.encode(detail)
        batch.puts.setdefault(TASK, []).append((self.key, *name, state, number, began, ended, data))

    def _entry(self, name: Name, state: str | None) -> Resume | None:
        """Where a try goes on that has started something which it must not start again."""
        if not self._is_live or state in FINISHED or state in _NOT_BEGUN:
            return None
        if name in self._started:
            return Resume(REJOIN, event=self._started[name])
        return self._waits.get(name)

    def finish(self, batch: Batch, interval: tuple[float | None, float | None]) -> RunRow:
        run, detail, created_at = self.run, self._detail, self.key / 1e6
        for task_id, length in self._lengths.items():
            batch.put(EXPANSION, ExpansionRow(self.key, task_id, length))
        state, ended_at = SUCCESS if run.state == SUCCESS else FAILED, None
        if self._is_live:
            # It takes its turn like any other, keeps its start, and its time limit begins anew.
            state, detail.resumed_at, detail.awaits_unpause = QUEUED, run.started_at, True
        else:
            ended_at = run.ended_at or run.started_at or created_at
        if state == SUCCESS:
            detail.failed_task_id = None
        elif detail.failed_task_id or state == FAILED:
            detail.error = detail.error or FAILED_THERE.message
        return RunRow(
            id=self.key,
            dag_id=self._dag_id,
            run_id=run.run_id,
            version=self._version.version,
            kind=KINDS.get(run.kind, "manual"),
            state=state,
            conf=self._conf,
            created_at=created_at,
            run_after=run.run_after,
            logical_date=run.logical_date,
            interval_start=interval[0],
            interval_end=interval[1],
            started_at=run.started_at,
            ended_at=ended_at,
            partition_key=run.partition_key,
            partition_date=run.partition_date,
            detail=None if detail == RunDetail() else msgpack.encode(detail),
        )

    def _leave(self, reason: str, name: str) -> None:
        self._report.leave(reason, name, self._dag_id)


def _tries_begun(
    state: str | None, number: int, earlier: dict[int, AttemptRow], *, numbered_early: bool
) -> int:
    """Airflow's number may be that of a try to come or, before 2.10, lack one that is waiting."""
    if not numbered_early:
        return number + (state in ("deferred", "up_for_reschedule"))
    if state in ("scheduled", "queued"):
        return max(number - 1, 0)
    return max(earlier) if earlier and state in (None, "up_for_retry") else number


def _triggers_a_run(task: IndexedTask) -> bool:
    """A subclass is known by its link, and one whose DAG is a template by its name."""
    spec = task.spec
    is_linked = any(link.kind == "trigger" for link in spec.links)
    return is_linked or spec.operator.endswith("TriggerDagRunOperator")


def _turned_down(branch: IndexedTask, choice: dict[str, Any]) -> tuple[str, ...]:
    """So that a task which a branch skipped is skipped again when it is cleared."""
    if "followed" not in choice:
        return tuple(each for each in choice.get("skipped", ()) if isinstance(each, str))
    below = (child.task_id for child in branch.children)
    return tuple(task_id for task_id in below if task_id not in choice["followed"])
