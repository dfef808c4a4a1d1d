"""The routes of lineage."""

from __future__ import annotations

from runtime.lineage.records import Cause, Impact, Lineage
from runtime.operations import Operations
from runtime.web.routing import VIEWER, Route


async def upstream(
    operations: Operations, target: str, depth: int | None = None, as_of: str | None = None
) -> Lineage:
    """What a project, DAG, `dag.task` or asset depends on. `as_of` is a time or a version."""
    return await operations.upstream(target, depth=depth, as_of=as_of)


async def downstream(
    operations: Operations, target: str, depth: int | None = None, as_of: str | None = None
) -> Lineage:
    """What depends on a project, DAG, `dag.task` or asset. `as_of` is a time or a version."""
    return await operations.downstream(target, depth=depth, as_of=as_of)


async def impact(
    operations: Operations, target: str, depth: int | None = None, as_of: str | None = None
) -> Impact:
    """All that depends on the target, by project, with owners and next runs."""
    return await operations.impact(target, depth=depth, as_of=as_of)


async def cause(
    operations: Operations,
    target: str,
    run_id: str | None = None,
    depth: int | None = None,
    as_of: str | None = None,
) -> Cause:
    """Follow a failed or waiting DAG or task to the first real failures, in any DAG."""
    return await operations.cause(target, run_id, depth=depth, as_of=as_of)


ROUTES = [
    Route("GET", f"/lineage/{handler.__name__}", VIEWER, handler)
    for handler in (upstream, downstream, impact, cause)
]
