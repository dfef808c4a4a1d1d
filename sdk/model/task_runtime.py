"""The state of one workload while it runs: its line to the runtime, and what it has pushed."""

from __future__ import annotations

import copy
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from runtime.sdk import codec
from runtime.sdk.masking import mask_value, secrets_of
from runtime.sdk.model.lazy_xcoms import LazySequence
from runtime.sdk.protocol import PUSH_LIMIT, Channel, Push, Request
from runtime.sdk.support.awaiting import run_to_end
from runtime.sdk.workloads import ExecuteCallback, ExecuteTask, XCom

if TYPE_CHECKING:
    from runtime.sdk.model.dag import BaseDAG
    from runtime.sdk.model.operator import BaseOperator

T = TypeVar("T")

KEY_LIMIT = 512

_MAPPABLE = (list, tuple, dict)


def require_key(key: str) -> str:
    if not isinstance(key, str) or not 0 < len(key) <= KEY_LIMIT or not key.isprintable():
        raise ValueError(
            f"An XCom's key must be 1 to {KEY_LIMIT} printable characters, not {key!r}."
        )
    return key


class XComBackend(Protocol):
    """Stands between a DAG's tasks and the store, as to keep values elsewhere."""

    def to_stored(self, runtime: TaskRuntime, key: str, value: Any) -> Any: ...

    def from_stored(self, stored: Any) -> Any: ...


class TaskRuntime:
    """Code is written once, against `await runtime.ask(...)`. Off the loop that call blocks."""

    task: BaseOperator | None = None
    """This try's copy of the operator; None in a callback of the DAG."""
    skip: tuple[str, ...] = ()
    """The tasks that a branch has turned down."""
    journal: Callable[[], Any] | None = None
    """Gives the record of durable calls, while the task's own code runs."""
    holds_pushes = False
    """Set for a sensor's check, whose XComs count only if it is the last."""

    def __init__(
        self, workload: ExecuteTask | ExecuteCallback, dag: BaseDAG, channel: Channel
    ) -> None:
        self.workload = workload
        self.dag = dag
        self.channel = channel
        self.ask: Callable[[Request[Any]], Awaitable[Any]] = channel.ask
        self.inputs = workload.inputs if isinstance(workload, ExecuteTask) else None
        self.pushed: dict[str, XCom] = {}
        self.unsent: dict[str, XCom] = {}
        self._held: dict[str, XCom] = {}  # Those of `unsent` that were pushed, and not returned.

    def blocking(self) -> TaskRuntime:
        """A view of the same state, whose coroutines need no event loop."""
        view, ask_blocking = copy.copy(self), self.channel.ask_blocking

        async def ask(request: Request[T]) -> T:
            return ask_blocking(request)

        view.ask = ask
        return view

    def sleep_until_blocking(self, moment: float) -> None:
        run_to_end(self.channel.sleep_until(moment))

    def masked(self, value: object) -> str:
        """Its text for people to read, without secrets: also those of the run's conf."""
        text: str = mask_value(str(value), beside=secrets_of(self.workload.run.conf))
        return text

    def airflow_environment(self) -> dict[str, str]:
        """The variables in which Airflow tells a task's programs about the run."""
        workload, run = self.workload, self.workload.run
        names = {"DAG_ID": run.dag_id, "DAG_RUN_ID": run.run_id}
        if self.task:
            names["TASK_ID"], names["DAG_OWNER"] = self.task.task_id, str(self.task.owner)
            names["TRY_NUMBER"] = str(workload.try_number)
        if run.logical_date is not None:
            date = datetime.fromtimestamp(run.logical_date, UTC).isoformat()
            names["LOGICAL_DATE"] = names["EXECUTION_DATE"] = date
        return {f"AIRFLOW_CTX_{name}": value for name, value in names.items()}

    def length_of(self, task_id: str, key: str) -> int:
        lengths = getattr(self.workload, "lengths", None) or {}
        if key not in lengths.get(task_id, ()):
            raise LookupError(
                f"This run was not expanded over task {task_id!r}: the DAG's code or the "
                "number of items has changed since. Clear all of this task to expand it again."
            )
        length: int = lengths[task_id][key]
        return length

    def push(self, key: str, value: Any) -> None:
        """Send a small value at once. Any other goes with the outcome."""
        xcom = self.keep(require_key(key), value)
        if len(xcom.value) <= PUSH_LIMIT and not self.holds_pushes:
            self._held.pop(key, None)
            self.channel.tell(Push(self.unsent.pop(key)))
        else:
            self._held[key] = xcom

    def own_push(
        self,
        dag_id: str | None,
        run_id: str | None,
        task_id: str | None,
        index: int | None,
        key: str,
    ) -> bytes | None:
        """What this try has pushed there, which may not be stored yet. None is any index."""
        own = self.workload
        # A callback of the DAG has the failed task, which its workload does not name.
        acts_as = self.task.task_id if self.task else own.task_id
        is_own = (dag_id, run_id, task_id) == (own.run.dag_id, own.run.run_id, acts_as)
        is_pushed = is_own and index in (None, own.map_index) and key in self.pushed
        return self.pushed[key].value if is_pushed else None

    def send_held(self) -> None:
        """Send the pushes that waited for the outcome, since a stopped task has none."""
        with suppress(KeyError):  # The task and its `on_kill` may both be at it.
            while True:
                self.channel.tell(Push(self._held.popitem()[1]))

    def decode(self, data: bytes) -> Any:
        """The value of an XCom."""
        backend = self.dag.xcom_backend
        return backend.from_stored(codec.decode(data)) if backend else codec.decode(data)

    def keep(self, key: str, value: Any) -> XCom:
        """Encode a value now, to go with the outcome. An author's key needs `require_key`."""
        backend = self.dag.xcom_backend
        data = codec.encode(backend.to_stored(self, key, value) if backend else value)
        if len(data) > self.channel.xcom_limit:
            raise ValueError(
                f"XCom {key!r} takes {len(data):,} bytes, and the limit is "
                f"{self.channel.xcom_limit:,}. Store the data elsewhere and pass its address."
            )
        is_mappable = isinstance(value, _MAPPABLE) or LazySequence in type(value).__mro__
        xcom = XCom(str(key), data, len(value) if is_mappable else None)
        self.pushed[key] = self.unsent[key] = xcom
        return xcom
