"""Makes what an executor reports safe to store, before the core sees it."""

from __future__ import annotations

from msgspec import msgpack

from runtime.sdk.masking import mask, secrets_of
from runtime.sdk.workloads import (
    Error,
    ExecuteTask,
    Failed,
    NotStarted,
    Outcome,
    Rescheduled,
    Skipped,
    Succeeded,
    Workload,
)

LONGEST_ERROR = 64 * 1024


def storable(text: str, workload: Workload) -> str:
    """A workload's text with its secrets masked, and without what a database refuses."""
    conf = secrets_of(workload.run.conf) if workload.run else None
    return mask(text, conf).replace("\0", "\ufffd").encode(errors="replace").decode()


def sanitize_outcome(outcome: Outcome, workload: Workload) -> Outcome:
    if type(outcome) is Rescheduled:
        return outcome
    if type(outcome) is Succeeded and not (outcome.skip or outcome.assets or outcome.label):
        return outcome
    if isinstance(outcome, Failed):
        error = outcome.error
        message, traceback = storable(error.message, workload), storable(error.traceback, workload)
        outcome.error = Error(error.type, message[:LONGEST_ERROR], traceback[-LONGEST_ERROR:])
        source = workload.source
        is_from_disk = source.text is None and source.module is None
        if error.type.endswith("LoadFailed") and is_from_disk and isinstance(workload, ExecuteTask):
            # The file may have broken just now. Once that is known, the stored text is sent.
            return NotStarted(outcome.error.message)
    if isinstance(outcome, Skipped):
        outcome.reason = storable(outcome.reason, workload)[:LONGEST_ERROR]
    if isinstance(outcome, Succeeded | Skipped | Failed) and outcome.label:
        outcome.label = storable(outcome.label, workload)
    try:
        if not isinstance(outcome, Outcome):
            raise TypeError(f"{outcome!r:.100} is not an outcome")
        msgpack.encode(outcome)
    except (TypeError, ValueError) as error:
        return Failed(Error("ExecutorError", f"The attempt's outcome cannot be stored: {error}"))
    return outcome
