"""Airflow's teams, which mean something only under its `[core] multi_team`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from runtime.airflow.configuration import conf
from runtime.airflow.unsupported import refusal
from runtime.sdk.exceptions import DagDefinitionError


@dataclass(frozen=True)
class AssetAccessControl:
    """Without teams Airflow lets every event through, and so do we."""

    producer_teams: Sequence[str] = ()
    consumer_teams: Sequence[str] | None = None
    allow_global: bool = True

    def __post_init__(self) -> None:
        if conf.getboolean("core", "multi_team", fallback=False):
            remedy = "An event reaches every DAG that is scheduled on it. Remove access_control."
            raise DagDefinitionError(refusal("AssetAccessControl under multi_team", remedy))
