"""Trigger rules. A rule needs only which outcomes it has seen upstream, and whether all are in."""

from __future__ import annotations

from functools import cache

from runtime.states import CANCELLED, FAILED, SKIPPED, SUCCESS, UPSTREAM_FAILED

RUN = "run"

EAGER = frozenset({"one_success", "one_failed", "one_done", "always"})
"""The rules that can let a task run before all of its upstreams have ended."""

OK, SKIP, FAIL, BLOCKED = 1, 2, 4, 8
BAD = FAIL | BLOCKED
ANY = OK | SKIP | BAD
BITS = {SUCCESS: OK, SKIPPED: SKIP, FAILED: FAIL, CANCELLED: FAIL, UPSTREAM_FAILED: BLOCKED}

# The same four bits again, shifted, for direct setups and for the setups whose scope holds a task.
SETUP, SCOPE = 4, 8
TURNED_DOWN = 1 << 12


@cache
def judge(rule: str, seen: int, done: bool) -> str | None:
    """Return RUN, the state to end in without running, or None if it is too early to say."""
    if seen & TURNED_DOWN:
        return SKIPPED
    if seen >> SCOPE & BAD:
        return UPSTREAM_FAILED
    if seen >> SCOPE & SKIP:
        return SKIPPED
    if done and not seen & ANY:
        return RUN
    return _early(rule, seen) or (_final(rule, seen) if done else None)


def _early(rule: str, seen: int) -> str | None:
    match rule:
        case "all_success" | "none_failed" | "none_failed_min_one_success" if seen & BAD:
            return UPSTREAM_FAILED
        case "all_success" | "none_skipped" if seen & SKIP:
            return SKIPPED
        case "all_failed" if seen & (OK | SKIP):
            return SKIPPED
        case "all_skipped" if seen & (OK | BAD):
            return SKIPPED
        case "one_success" if seen & OK:
            return RUN
        case "one_failed" if seen & BAD:
            return RUN
        case "one_done" if seen & (OK | FAIL):
            return RUN
        case "always":
            return RUN
    return None


def _final(rule: str, seen: int) -> str:
    match rule:
        case "one_failed" | "one_done":
            return SKIPPED
        case "one_success" | "none_failed_min_one_success":
            return _one_succeeded(seen)
        case "all_done_min_one_success":
            return SKIPPED if seen & SKIP else _one_succeeded(seen)
        case "all_done_setup_success" if seen >> SETUP & ANY:
            return _one_succeeded(seen >> SETUP)
    return RUN


def _one_succeeded(seen: int) -> str:
    if seen & OK:
        return RUN
    return UPSTREAM_FAILED if seen & BAD else SKIPPED
