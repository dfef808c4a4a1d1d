"""The timetables whose arguments have other names in Airflow 2."""

from __future__ import annotations

from typing import Any

from runtime import sdk


class DatasetOrTimeSchedule(sdk.AssetOrTimeSchedule):
    """Airflow 2's `AssetOrTimeSchedule`."""

    def __init__(self, *, timetable: Any, datasets: Any) -> None:
        super().__init__(timetable=timetable, assets=datasets)
