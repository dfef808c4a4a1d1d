"""The checks on arguments that operations share, and paging."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from datetime import UTC, date, datetime
from typing import Any, TypeVar

from runtime.errors import InvalidInput, suggestion
from runtime.queries.records import Page
from runtime.sdk.exceptions import DagDefinitionError
from runtime.sdk.support.checks import check_id

T = TypeVar("T")
V = TypeVar("V")
P = TypeVar("P", bound=str | None)

When = datetime | date | str
"""A moment. One with no time zone is read in the `default_timezone` setting or, where it
bounds the logical dates of one DAG, in that DAG's zone."""

PAGE = 100
LONGEST_PAGE = 10_000
LARGEST_SHOWN = 1024 * 1024
TOO_LARGE = "(too large to list)"
EARLIEST, LATEST = (datetime(year, 1, 1, tzinfo=UTC).timestamp() for year in (1000, 9001))


def require_project(project: P) -> P:
    """It need not have a DAG yet, but it must be one that a DAG can name."""
    try:
        if project is not None:
            check_id("project", project)
    except DagDefinitionError as error:
        raise InvalidInput(error.message) from None
    return project


def require_choice(kind: str, value: str | None, choices: Collection[str]) -> None:
    if value is not None and value not in choices:
        remedy = suggestion(value.lower(), choices, f"Use one of {', '.join(sorted(choices))}.")
        raise InvalidInput(f"There is no {kind} {value!r}. {remedy}")


def require_count(name: str, value: int, least: int = 1, most: int = 2**31 - 1) -> int:
    if type(value) is not int or not least <= value <= most:
        raise InvalidInput(f"{name} is {value!r}. Give a whole number from {least} to {most:,}.")
    return value


def one_more(limit: int) -> int:
    """How many rows to read for a page: the extra one shows whether another page follows."""
    return require_count("limit", limit, most=LONGEST_PAGE) + 1


def number_after(after: str | None) -> int | None:
    if after is None:
        return None
    if not (after.isascii() and after.isdigit() and len(after) < 20 and int(after) < 2**63):
        raise InvalidInput(f"{after!r:.80} is not a page marker. Pass a page's `next` unchanged.")
    return int(after)


def page_of(
    rows: Sequence[T], limit: int, view: Callable[[T], V], marker: Callable[[T], Any]
) -> Page[V]:
    following = str(marker(rows[limit - 1])) if len(rows) > limit else None
    return Page([view(row) for row in rows[:limit]], following)
