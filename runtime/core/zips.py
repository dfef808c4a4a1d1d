"""Works out how long a `zip` is when it keeps each mapped result at the place of its input."""

from __future__ import annotations

from collections.abc import Iterable

from runtime.sdk.spec import EVERY_INSTANCE, CombinedLength, Length, TaskSpec, XComLength


def lengths_by_place(tasks: Iterable[TaskSpec]) -> dict[str, Length]:
    """The length of each mapped task, as `XComArg.with_gaps` makes it. `tasks` are in order.

    Inside a `zip`, a mapped task counts all its instances. One that is expanded over other mapped
    results counts their places instead, since it has no instance where they have a gap.
    """
    lengths: dict[str, Length] = {}
    places: dict[str, Length] = {}

    def counted(length: Length, *, with_gaps: bool) -> Length:
        if isinstance(length, CombinedLength):
            with_gaps = length.how in ("min", "max") or (with_gaps and length.how == "sum")
            parts = tuple(counted(part, with_gaps=with_gaps) for part in length.parts)
            return CombinedLength(length.how, parts)
        if with_gaps and isinstance(length, XComLength):
            return places.get(length.task_id, length)
        return length

    for task in tasks:
        if task.expand:
            own = lengths[task.task_id] = counted(task.expand, with_gaps=False)
            spread = counted(task.expand, with_gaps=True)
            places[task.task_id] = (
                XComLength(task.task_id, EVERY_INSTANCE) if spread == own else spread
            )
    return lengths
