"""Makes what an executor reports safe to store, before the core sees it."""

from __future__ import annotations

import sys

from msgspec import msgpack

from runtime.sdk.masking import keep_secret, mask_and_cut, secrets_of
from runtime.sdk.workloads import Error, Failed, Outcome, Rescheduled, Skipped, Succeeded, Workload
from runtime.stores.dialect import storable_text

LONGEST_LABEL = 250
LONGEST_MESSAGE = 16 * 1024
LONGEST_TRACEBACK = 64 * 1024


def storable(text: str, workload: Workload, head: int = sys.maxsize, tail: int = 0) -> str:
    """A workload's text masked, then cut, and without what a database refuses."""
    conf = secrets_of(workload.run.conf) if workload.run else None
    return storable_text(mask_and_cut(text, head, tail, conf))


def sanitize_outcome(outcome: Outcome, workload: Workload, margin: int = 0) -> Outcome:
    """A worker leaves a `margin` beyond each limit: the leader knows more, and cuts last."""
    if type(outcome) is Succeeded and not (outcome.skip or outcome.assets or outcome.label):
        return outcome
    if type(outcome) is Rescheduled:
        return outcome
    if isinstance(outcome, Failed):
        error = outcome.error
        half = LONGEST_MESSAGE // 2 + margin
        message = storable(error.message, workload, half, half)
        half = LONGEST_TRACEBACK // 2 + margin
        traceback = storable(error.traceback, workload, half, half)
        outcome.error = Error(error.type, message, traceback)
    if isinstance(outcome, Succeeded) and workload.run:
        for update in outcome.assets:
            keep_secret(workload.run.conf, update.extra)
    if isinstance(outcome, Skipped):
        outcome.reason = storable(outcome.reason, workload, LONGEST_MESSAGE + margin)
    if isinstance(outcome, Succeeded | Skipped | Failed) and outcome.label:
        outcome.label = storable(outcome.label, workload, LONGEST_LABEL + margin)
    try:
        if not isinstance(outcome, Outcome):
            raise TypeError(f"{outcome!r:.100} is not an outcome")
        msgpack.encode(outcome)
    except (TypeError, ValueError) as error:
        return Failed(Error("ExecutorError", f"The attempt's outcome cannot be stored: {error}"))
    return outcome
