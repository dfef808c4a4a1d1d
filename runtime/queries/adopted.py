"""What an adopted history means for the settings."""

from __future__ import annotations

from msgspec.structs import replace

from runtime.settings import Settings
from runtime.stores.queries.adoption import adopted_version
from runtime.stores.queries.reader import Reader


async def with_adopted_version(db: Reader, settings: Settings) -> Settings:
    """Unless they name a version of Airflow, it is the one whose history the store has."""
    return replace(settings, airflow=settings.airflow or await adopted_version(db))
