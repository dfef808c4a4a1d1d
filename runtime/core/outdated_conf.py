"""Finds a conf that was checked by an older version, and would be misread by the newest."""

from __future__ import annotations

from runtime.core.model import LiveRun
from runtime.sdk import codec


def why_outdated(run: LiveRun, *, is_promised: bool = False) -> str | None:
    """For a run that is about to begin, and so to take the newest version, or whose trigger
    `is_promised` by a transaction that may have been open during a deploy.

    A missing or mistyped value fails its task. But a param that was renamed would get its default.
    """
    newest, is_of_schedule = run.dag.dag_index, run.detail and run.detail.schedule_id
    was_checked_by_own = not (is_of_schedule or is_promised)
    if newest is None or (newest is run.dag_index and was_checked_by_own):
        return None
    spec = newest.spec
    if not spec.refuses_other_keys or run.row.started_at is not None or run.tasks:
        return None
    given = codec.readable(run.row.conf).keys()
    gone, unset = given - spec.params.keys() - spec.task_params.keys(), spec.params.keys() - given
    if was_checked_by_own:
        earlier = run.dag_index.spec.params.keys()
        gone, unset = gone & earlier, unset - earlier
    if not (gone and unset):
        return None
    remedy = "Set its schedule again" if is_of_schedule else "Trigger it again"
    return (
        f"Its conf has {min(gone)!r}, which version {newest.version} of the DAG no longer takes, "
        f"and lacks {min(unset)!r}. {remedy} with the present params."
    )
