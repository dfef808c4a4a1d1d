"""What /health reports. Anyone may read it, so it names no host, database, DAG or error."""

from __future__ import annotations

import asyncio
import time
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Struct
from starlette.responses import Response

from runtime.errors import NotRunning
from runtime.executors.base import BrokerStatus
from runtime.operations.declaring import ANYONE, operation
from runtime.stores.errors import StoreError
from runtime.web.responses import as_json
from runtime.web.routing import Call

if TYPE_CHECKING:
    from runtime.clock import Clock
    from runtime.operations import Operations

STORE_PATIENCE = 3.0
OVERDUE = 60.0


class ExecutorHealth(Struct):
    """How busy an executor is, and whether its work gets begun."""

    slots: int
    used: int
    overdue: int = 0  # Tasks that it was given over a minute ago and has not begun.
    broker: BrokerStatus | None = None


class Health(Struct):
    """`executors` is empty unless this process leads."""

    status: Literal["ok", "degraded", "down"]
    store: Literal["ok", "unavailable", "closed"]
    leader: Literal["here", "elsewhere", "none", "unknown"]
    executors: dict[str, ExecutorHealth]
    loop_lag: float


@operation(role=ANYONE)
async def health(call: Call) -> Annotated[Response, Health]:
    """Whether work can go on. The status code is 503 if it cannot."""
    operations = call.app.operations
    report = Health("down", "ok", "unknown", {}, await loop_lag(operations))
    try:
        async with asyncio.timeout(STORE_PATIENCE):
            holder = await operations.leader()
        leader = operations.session.leader
    except NotRunning:
        report.store = "closed"
    except (StoreError, TimeoutError):
        report.store = "unavailable"
    else:
        report.leader = "none"
        if holder and holder.holder == "runtime":
            report.leader = "here" if leader else "elsewhere"
            brokers = await leader.statistics.brokers() if leader else {}
            if leader:
                due_by = (
                    operations.session.clock.now() + operations.settings.start_timeout - OVERDUE
                )
                overdue = leader.statistics.not_begun(due_by=due_by)
                report.executors = {
                    name: ExecutorHealth(int(capacity), used, overdue[name], brokers.get(name))
                    for name, (capacity, used) in leader.statistics.executor_slots().items()
                }
            is_cut_off = any(broker.holds_work_up for broker in brokers.values())
            is_late = report.loop_lag > operations.settings.blocked_loop_warning
            is_stuck = any(each.overdue for each in report.executors.values())
            troubles = is_late, is_stuck, is_cut_off, _has_jumped(operations.session.clock)
            report.status = "degraded" if any(troubles) else "ok"
    return as_json(report, 503 if report.status == "down" else 200)


def _has_jumped(clock: Clock) -> bool:
    clock.now()  # It notices only when it is read.
    return clock.is_in_doubt


async def loop_lag(operations: Operations) -> float:
    """How long ready work waits for the loop now, or the watchdog's latest timer did."""
    began = time.perf_counter()
    await asyncio.sleep(0)
    lag = time.perf_counter() - began
    try:
        supervisor = getattr(operations, "supervisor", None)
    except NotRunning:
        return lag
    return max(lag, supervisor.watchdog.lag) if supervisor else lag
