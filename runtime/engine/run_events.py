"""The form of an OpenLineage run event. A job's namespace is its project."""

from __future__ import annotations

from typing import Any
from uuid import NAMESPACE_URL, uuid5

import msgspec
from msgspec import Struct

from runtime.engine.stretches import Stretch
from runtime.lineage.dataset_names import Dataset, of_asset, of_table
from runtime.lineage.edges import Tables
from runtime.queries.records import when
from runtime.sdk.connection import Connection
from runtime.sdk.masking import mask
from runtime.sdk.spec import TaskSpec

PRODUCER = "pkg:pypi/dag-runtime"
SPEC = "https://openlineage.io/spec"
SCHEMA = f"{SPEC}/2-0-2/OpenLineage.json#/$defs/RunEvent"

Connections = dict[str | None, Connection]


class Happening(Struct, frozen=True):
    """The start or the end of a stretch."""

    kind: str
    at: float
    stretch: Stretch


def encode(happening: Happening, project: str, tables: Tables, connections: Connections) -> bytes:
    stretch = happening.stretch
    run, task = stretch.run, stretch.task
    job = {"namespace": project, "name": run.dag_id}
    run_id, facets = uuid5(NAMESPACE_URL, f"{PRODUCER}/{run.dag_id}/{run.id}"), {}
    if run.interval_start is not None and run.interval_end is not None:
        facets["nominalTime"] = _facet(
            "1-0-1/NominalTimeRunFacet",
            nominalStartTime=when(run.interval_start),
            nominalEndTime=when(run.interval_end),
        )
    if stretch.error and happening.kind == "FAIL":
        facets["errorMessage"] = _facet(
            "1-0-1/ErrorMessageRunFacet",
            message=mask(stretch.error),
            programmingLanguage="python",
        )
    inputs, outputs = _datasets(task, tables, connections) if task else ([], [])
    if task:
        facets["parent"] = _facet("1-0-1/ParentRunFacet", run={"runId": run_id}, job=job)
        job = job | {"name": f"{run.dag_id}.{task.task_id}"}
        run_id = uuid5(run_id, f"{task.task_id}/{(stretch.map_index, stretch.number)}")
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
