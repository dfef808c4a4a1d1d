"""The members of Airflow's classes that a team's tests call. `runtime.local` does the work."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import datetime
from re import Pattern
from typing import Any

from runtime import sdk
from runtime.airflow.refused import Unsupported
from runtime.airflow.states import NOTSET
from runtime.airflow.unsupported import refusal
from runtime.sdk.model.context import current_context
from runtime.sdk.support import outside


def is_in_test() -> bool:
    """Whether the caller is the code of a test or a script, and not that of a task."""
    return outside.test_channel is not None and current_context.get(None) is None


class TestableDAG(sdk.DAG):
    """Gives `test` the arguments of both versions."""

    __test__ = False  # pytest would collect it from a test module that imports it.

    def test(
        self,
        execution_date: datetime | None = None,
        run_conf: Mapping[str, Any] | None = None,
        conn_file_path: str | None = None,
        variable_file_path: str | None = None,
        use_executor: bool = False,
        mark_success_pattern: str | Pattern[str] | None = None,
        session: object = None,
        *,
        logical_date: Any = NOTSET,
        run_after: datetime | None = None,
        signals: Iterable[tuple[str, Any]] = (),
    ) -> Any:
        if use_executor:
            raise ValueError(refusal("dag.test(use_executor=True)", "Use `runtime run FILE`."))
        if run_after and logical_date not in (NOTSET, run_after):
            raise ValueError(refusal("dag.test() with two dates", "Give only logical_date."))
        date = (execution_date or run_after or ...) if logical_date is NOTSET else logical_date
        with outside.local("whole_runs:secrets_in")(variable_file_path, conn_file_path):
            return super().test(
                logical_date=date,
                run_conf=run_conf,
                mark_success_pattern=mark_success_pattern,
                signals=signals,
            )

    def create_dagrun(self, state: str | None = None, **given: Any) -> Any:
        _require_test("DAG.create_dagrun", "Use TriggerDagRunOperator, or runtime.Client.")
        return outside.local("instances:create_run")(self, state=state, **given)

    def clear(
        self,
        *,
        start_date: datetime | None = None,
        end_date: datetime | None = None,
        session: object = None,
    ) -> None:
        """Forget what earlier tests have run of this DAG."""
        _require_test("DAG.clear", "Pass the instances to clear_task_instances.")
        outside.local("instances:clear_runs")(self, start_date, end_date)


def _require_test(what: str, remedy: str) -> None:
    if not is_in_test():
        raise Unsupported(refusal(f"{what} outside a test", remedy))
