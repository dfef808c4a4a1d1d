"""The dependent task: waits for windows of other DAGs' runs, joined by AND and OR."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NoReturn

from msgspec.structs import replace

from runtime.sdk.exceptions import ArgumentError
from runtime.sdk.model.context import Context
from runtime.sdk.model.operator import as_list
from runtime.sdk.operators import external
from runtime.sdk.operators.external import ExternalDependency
from runtime.sdk.sensors.external_task import ExternalWait
from runtime.sdk.spec import LinkSpec
from runtime.triggers.external import ABSENT, Condition, Need
from runtime.triggers.external_dates import Match

_FINAL = ("success", "failed", "upstream_failed", "cancelled", "skipped", ABSENT)


class Dependency:
    """Join these with `&` and `|`."""

    def __init__(self, how: Literal["all", "any"], parts: Sequence[Dependency]) -> None:
        if not parts or not all(isinstance(part, Dependency) for part in parts):
            raise ArgumentError(
                f"{parts!r:.100} is not a dependency. Give Upstream(...), or several joined by "
                "& and |."
            )
        self.how = how
        self.parts = parts

    def __and__(self, other: Dependency) -> Dependency:
        return self._join("all", other)

    def __or__(self, other: Dependency) -> Dependency:
        return self._join("any", other)

    def __bool__(self) -> NoReturn:
        raise ArgumentError("Join dependencies with & and |, not with `and` and `or`.")

    def items(self) -> Iterator[Upstream]:
        for part in self.parts:
            yield from part.items()

    def _join(self, how: Literal["all", "any"], other: Dependency) -> Dependency:
        return Dependency(how, [*(self.parts if self.parts and self.how == how else [self]), other])


class Upstream(Dependency):
    """A DAG, or one of its tasks or groups, in a calendar window around the logical date.

    `runs` says which of the window's runs must succeed: "all", "any" or the "latest".
    """

    def __init__(
        self,
        dag_id: str,
        task_id: str | None = None,
        *,
        group_id: str | None = None,
        project: str | None = None,
        window: str = "today",
        runs: Literal["all", "any", "latest"] = "all",
        allowed_states: Iterable[str] = ("success",),
    ) -> None:
        self.parts = ()
        if not dag_id or not external.is_written_out(dag_id, task_id, group_id, project):
            raise ArgumentError("An Upstream takes its names as plain text, with no templates.")
        if task_id and group_id:
            raise ArgumentError("Give an Upstream a task_id or a group_id, but not both.")
        if runs not in ("all", "any", "latest"):
            raise ArgumentError(f"runs is {runs!r}. Use 'all', 'any' or 'latest'.")
        try:
            self.match = Match.window(window)
        except ValueError as error:
            raise ArgumentError(str(error)) from None
        of_tasks = bool(task_id or group_id)
        allowed = external.states_of("allowed_states", allowed_states, of_tasks=of_tasks)
        task_ids = external.ids_of(task_id)
        self.need = Need(dag_id, task_ids, group_id, project, runs=runs, allowed=allowed)

    def items(self) -> Iterator[Upstream]:
        yield self


class DependentSensor(ExternalWait):
    """Waits until `on` holds. A list means all of its items.

    It fails as soon as `on` cannot hold, unless it is to `wait_on_failure` for a repair.
    """

    def __init__(
        self, *, on: Dependency | Sequence[Dependency], wait_on_failure: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.on = on
        self.wait_on_failure = wait_on_failure
        self._whole()

    def links(self) -> tuple[LinkSpec, ...]:
        if self.on is None:  # It is mapped over.
            return ()
        dependencies = map(self._dependency, self._whole().items())
        return tuple(
            link
            for dependency in dependencies
            for link in external.wait_links("dependent", dependency)
        )

    def condition(self, context: Context) -> Condition:
        run = context.runtime.workload.run
        date = run.run_after if run.logical_date is None else run.logical_date

        def resolve(whole: Dependency) -> Condition:
            parts = (
                self._dependency(part).at(date) if isinstance(part, Upstream) else resolve(part)
                for part in whole.parts
            )
            return Condition(whole.how, tuple(parts))

        return resolve(self._whole())

    def _whole(self) -> Dependency:
        return Dependency("all", as_list(self.on))

    def _dependency(self, item: Upstream) -> ExternalDependency:
        failed = () if self.wait_on_failure else _FINAL  # Allowed states are looked at first.
        match = replace(item.match, zone=self.dag.timezone_name)
        return ExternalDependency(match, replace(item.need, failed=failed))
