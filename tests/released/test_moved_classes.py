"""Values and errors that name our own classes by their paths in format 1 are still read."""

import subprocess
import sys

from runtime.executors.runner_errors import rebuild
from runtime.queries.records import PoolView
from runtime.sdk import DeadlineReference, codec
from runtime.sdk.notify.senders import Alert, NotificationFailed
from runtime.sdk.workloads import Error

# What version 0.1.0 made of a task's `[DAGRUN_QUEUED_AT, Alert(...), await list_pools()]`.
STORED = (
    b"\x93\xc7?C\x95\xd9'runtime.sdk.deadlines:Deadl"
    b"ineReference\xa4kind\xa9queued_at\xa4date\xc0\xc7"
    b"\x89B\xdc\x00\x17\xbbruntime.sdk.notifiers:Alert\xa5"
    b"event\xa7failure\xa6dag_id\xa1d\xa6run_id\xa1r\xaclo"
    b"gical_date\xc0\xa7task_id\xc0\xa9map_index\xc0\xaatr"
    b"y_number\xc0\xa5error\xc0\xa3url\xc0\xa5title\xa0\xa7messa"
    b"ge\xa0\x91\xc7dB\x9d\xd9!runtime.operations.views"
    b":PoolView\xa4name\xa1p\xa5slots\x01\xb0include_de"
    b"ferred\xc2\xa4rate\xc0\xa3per\xcb?\xf0\x00\x00\x00\x00\x00\x00\xabdescrip"
    b"tion\xc0"
)

CLASSES = {
    "runtime.lineage.views": (
        "LineageNode LineageEdge Lineage AffectedDag Impact CauseStep Cause "
        "Problem Difference Rebuilt DownstreamBackfill CascadedPlan "
    ),
    "runtime.operations.outline": "GraphLink GraphTask Graph GridRow",
    "runtime.operations.summaries": "PastAttempt TaskSummary RunSummary RunBrief GridColumn Grid",
    "runtime.operations.usage": "PoolUsage",
    "runtime.operations.views": (
        "Page DagView VersionView LoadErrorView RunView TaskView AttemptView "
        "XComView LogChunk BackfillView PoolView SignalView AssetEventView "
        "AuditView "
    ),
    "runtime.sdk.child_process": "Ended",
    "runtime.sdk.deadlines": "DeadlineReference",
    "runtime.sdk.notifiers": "Alert NotificationFailed",
}


def test_a_stored_value_of_moved_classes_comes_back_as_those_classes():
    reference, alert, pools = codec.decode(STORED)
    assert reference == DeadlineReference.DAGRUN_QUEUED_AT
    assert alert == Alert("failure", "d", "r", None)
    assert [(type(pool), pool.slots) for pool in pools if pool.name == "p"] == [(PoolView, 1)]


def test_a_stored_error_of_a_moved_class_comes_back_as_that_class():
    error = rebuild(Error("runtime.sdk.notifiers.NotificationFailed", "no", ""))
    assert (type(error), str(error)) == (NotificationFailed, "no")


def test_a_new_process_finds_every_class_that_a_task_could_store():
    names = [f"{module}:{name}" for module, held in CLASSES.items() for name in held.split()]
    script = f"""
import runtime.sdk.model.deadlines, runtime.sdk.notify.senders, runtime.sdk.operators.bash
from runtime.sdk.codec.names import loaded
print([name for name in {[*names, "runtime.queries.summaries:Grid"]} if not loaded(name)])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
