"""The form of an OpenLineage run event. A job's namespace is its project."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any
from uuid import NAMESPACE_URL, uuid5

import msgspec
from msgspec import Struct

from runtime.lineage.dataset_names import Dataset, of_asset, of_table
from runtime.lineage.edges import Tables
from runtime.queries.records import when
from runtime.sdk.connection import Connection
from runtime.sdk.masking import mask
from runtime.sdk.spec import TaskSpec
from runtime.sdk.support.semantics import Semantics
from runtime.sdk.workloads import Error, RunInfo
from runtime.stores.tables.runs import AttemptRow

if TYPE_CHECKING:
    from runtime.core.model import LiveRun

PRODUCER = "pkg:pypi/dag-runtime"
SPEC = "https://openlineage.io/spec"
SCHEMA = f"{SPEC}/2-0-2/OpenLineage.json#/$defs/RunEvent"

Connections = dict[str | None, Connection]


class Happening(Struct, frozen=True):
    """What an event needs of the engine's objects, which go on changing."""

    kind: str
    at: float
    project: str
    run: RunInfo
    semantics: Semantics
    task: TaskSpec | None = None
    attempt: tuple[int, int] = (-1, 0)  # Map index and try.
    error: str | None = None

    @classmethod
    def of(cls, kind: str, run: LiveRun, attempt: AttemptRow | None, now: float) -> Happening:
        timed = attempt or run.row
        at = (timed.started_at if kind == "START" else timed.ended_at) or now
        if attempt is None and run.detail and run.detail.resumed_at:
            at = now  # A marked run keeps its times, but this must follow its earlier events.
        about = kind, at, run.dag_index.spec.project, run.info, run.dag_index.source.semantics
        if attempt is None:
            return cls(*about, error=run.detail.error if run.detail else None)
        error = str(msgspec.msgpack.decode(attempt.error, type=Error)) if attempt.error else None
        task = run.dag_index.tasks[attempt.task_id].spec
        return cls(*about, task, (attempt.map_index, attempt.try_number), error)


def encode(happening: Happening, tables: Tables, connections: Connections) -> bytes:
    run, task = happening.run, happening.task
    job = {"namespace": happening.project, "name": run.dag_id}
    run_id, facets = uuid5(NAMESPACE_URL, f"{PRODUCER}/{run.dag_id}/{run.key}"), {}
    if run.interval_start is not None and run.interval_end is not None:
        facets["nominalTime"] = _facet(
            "1-0-1/NominalTimeRunFacet",
            nominalStartTime=when(run.interval_start),
            nominalEndTime=when(run.interval_end),
        )
    if happening.error and happening.kind == "FAIL":
        facets["errorMessage"] = _facet(
            "1-0-1/ErrorMessageRunFacet",
            message=mask(happening.error),
            programmingLanguage="python",
        )
    inputs, outputs = _datasets(task, tables, connections) if task else ([], [])
    if task:
        facets["parent"] = _facet("1-0-1/ParentRunFacet", run={"runId": run_id}, job=job)
        job = job | {"name": f"{run.dag_id}.{task.task_id}"}
        run_id = uuid5(run_id, f"{task.task_id}/{happening.attempt}")
    event = {
        "eventType": happening.kind,
        "eventTime": when(happening.at),
        "producer": PRODUCER,
        "schemaURL": SCHEMA,
        "run": {"runId": run_id, "facets": facets},
        "job": job,
        "inputs": [dataset._asdict() for dataset in dict.fromkeys(inputs)],
        "outputs": [dataset._asdict() for dataset in dict.fromkeys(outputs)],
    }
    return msgspec.json.encode(event)


def _facet(path: str, **fields: Any) -> dict[str, Any]:
    schema = f"{SPEC}/facets/{path}.json#/$defs/{path.partition('/')[2]}"
    return {"_producer": PRODUCER, "_schemaURL": schema, **fields}


def _datasets(
    task: TaskSpec, tables: Tables, connections: Connections
) -> tuple[list[Dataset], list[Dataset]]:
    inputs = [of_asset(mask(uri)) for uri in task.inlets]
    outputs = [of_asset(mask(uri)) for uri in task.outlets]
    for sql in task.sql:
        found, place = tables[sql.text], (sql.conn_id, connections.get(sql.conn_id))
        inputs += [of_table(name, *place) for name in found.reads]
        outputs += [of_table(name, *place) for name in found.writes]
    return inputs, outputs
