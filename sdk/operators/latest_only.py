"""A step that lets only the newest scheduled run go on."""

from __future__ import annotations

from runtime.sdk.model.context import Context
from runtime.sdk.operators.branch import BaseBranchOperator
from runtime.sdk.support.dates import to_pendulum
from runtime.sdk.timetables import ContinuousTimetable, DataInterval, TimeRestriction


class LatestOnlyOperator(BaseBranchOperator):
    """Skips the tasks directly below it if a later tick is already due. Manual runs go on."""

    async def choose_branch(self, context: Context) -> list[str]:
        if _is_superseded(context):
            self.log.info("A later run is due, so the tasks below are skipped.")
            return []
        return sorted(self.downstream_task_ids)


def _is_superseded(context: Context) -> bool:
    runtime = context.runtime
    run, timetable = runtime.workload.run, runtime.dag.timetable
    if run.kind not in ("scheduled", "backfill") or isinstance(timetable, ContinuousTimetable):
        return False
    if run.interval_start is None or run.interval_end is None:
        return False
    interval = DataInterval(to_pendulum(run.interval_start), to_pendulum(run.interval_end))
    following = timetable.next_dagrun_info(
        last_automated_data_interval=interval,
        restriction=TimeRestriction(interval.start, None, catchup=True),
    )
    return following is not None and following.run_after.timestamp() <= runtime.channel.now()
