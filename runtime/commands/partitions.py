"""What a partition key may be, where its caller and the leader must agree."""

from __future__ import annotations

from typing import TYPE_CHECKING

from runtime.errors import InvalidInput
from runtime.sdk.assets import checked_key

if TYPE_CHECKING:
    from runtime.sdk.partitions.keys import Keys


def require_key(key: object) -> str:
    try:
        return checked_key(key)
    except ValueError as refusal:
        raise InvalidInput(str(refusal)) from None


def require_partitions(dag_id: str, keys: Keys | None) -> Keys:
    if keys is None:
        raise InvalidInput(
            f"DAG {dag_id!r} has no partitions. Leave out the key, or give it a schedule such as "
            "CronPartitionTimetable or PartitionedAtRuntime."
        )
    return keys


def date_of_key(dag_id: str, keys: Keys | None, key: str) -> float | None:
    known = require_partitions(dag_id, keys)
    try:
        return known.date_of(key)
    except (Exception, SystemExit) as error:  # A mapper may be the user's code.
        raise InvalidInput(f"DAG {dag_id!r} can have no partition {key!r}: {error}") from None
