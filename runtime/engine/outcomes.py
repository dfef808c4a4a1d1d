"""Makes what an executor reports safe to store, before the core sees it."""

from __future__ import annotations

from msgspec import msgpack

from runtime.sdk.masking import mask
from runtime.sdk.workloads import Error, Failed, Outcome, Rescheduled, Skipped, Succeeded

LONGEST_ERROR = 64 * 1024


def storable(text: str) -> str:
    """Text with its secrets masked, and without what a database refuses."""
    return mask(text).replace("\0", "\ufffd").encode(errors="replace").decode()


def vetted(outcome: Outcome) -> Outcome:
    if type(outcome) is Rescheduled:
        return outcome
    if type(outcome) is Succeeded and not (outcome.skip or outcome.assets or outcome.label):
        return outcome
    if isinstance(outcome, Failed):
        error = outcome.error
        message, traceback = storable(error.message), storable(error.traceback)
        outcome.error = Error(error.type, message[:LONGEST_ERROR], traceback[-LONGEST_ERROR:])
    if isinstance(outcome, Skipped):
        outcome.reason = storable(outcome.reason)[:LONGEST_ERROR]
    if isinstance(outcome, Succeeded | Skipped | Failed) and outcome.label:
        outcome.label = storable(outcome.label)
    try:
        if not isinstance(outcome, Outcome):
            raise TypeError(f"{outcome!r:.100} is not an outcome")
        msgpack.encode(outcome)
    except (TypeError, ValueError) as error:
        return Failed(Error("ExecutorError", f"The attempt's outcome cannot be stored: {error}"))
    return outcome
