"""Airflow's paging, ordering and filters, for listings that are made in memory."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from fnmatch import fnmatchcase
from typing import Annotated, Any, ClassVar

from msgspec import Meta

from runtime.errors import InvalidInput
from runtime.operations import Operations
from runtime.operations.as_airflow.values import Json, moment
from runtime.operations.base import LONGEST_PAGE
from runtime.queries.search import Condition, Order
from runtime.web.airflow.forms import Given

Count = Annotated[int, Meta(ge=0, lt=2**31)]
Number = Annotated[int, Meta(ge=-1, lt=2**53)]

USUAL_PAGE = {2: 100, 3: 50}
TESTS: dict[str, Callable[[Any, Any], bool]] = {
    ">=": operator.ge,
    ">": operator.gt,
    "<=": operator.le,
    "<": operator.lt,
    "in": lambda value, among: value in among,
    "like": lambda value, likes: any(fnmatchcase(value.lower(), _glob(each)) for each in likes),
}


class Paged(Given, kw_only=True):
    """The query of a listing."""

    known_as: ClassVar[Mapping[str, str]] = {}
    """What it may be ordered, bounded or searched by, each with the field that holds it."""

    limit: Count | None = None
    offset: Count = 0
    order_by: list[str] | str | None = None

    def size(self, major: int) -> int:
        is_unset = self.limit is None or (self.limit == 0 and major == 2)
        return USUAL_PAGE[major] if is_unset else min(self.limit or 0, LONGEST_PAGE)

    def order(self) -> list[Order]:
        words = [self.order_by] if isinstance(self.order_by, str) else self.order_by or []
        for word in words:
            if word.removeprefix("-") not in self.known_as:
                choices = ", ".join(self.known_as)
                raise InvalidInput(f"Ordering with {word!r:.80} is not supported. Use {choices}.")
        return [Order(self.known_as[word.removeprefix("-")], word[0] == "-") for word in words]

    def conditions(self, operations: Operations, **among: Any) -> list[Condition]:
        """Its bounds and patterns, and that each field in `among` has one of those values."""
        found = [Condition(self.known_as[name], "like", likes) for name, likes in self._patterns]
        for name, test, text in self._bounds:
            found.append(Condition(self.known_as[name], test, _bound(operations, name, text)))  # type: ignore[arg-type]
        for name, values in among.items():
            if values is not None and values != [] and values != "~":
                listed = values if isinstance(values, list) else [values]
                found.append(Condition(name, "in", listed))
        return found


def fits(item: Json, conditions: Iterable[Condition]) -> bool:
    """As in SQL, what has no value meets no bound."""
    return all(
        (test == "in" or item[field] is not None) and TESTS[test](item[field], value)
        for field, test, value in conditions
    )


def put_in_order(items: list[Json], order: list[Order]) -> None:
    for field, is_descending in reversed(order):
        items.sort(key=lambda item: (item[field] is None, item[field]), reverse=is_descending)


def page(
    name: str, items: Iterable[Json], query: Paged, major: int, conditions: Iterable[Condition] = ()
) -> Json:
    found = [item for item in items if fits(item, conditions)]
    put_in_order(found, query.order())
    return {name: found[query.offset :][: query.size(major)], "total_entries": len(found)}


def only(fields: list[str], item: Json) -> Json:
    """What Airflow 2's `fields` parameter leaves of it."""
    for name in fields:
        if name not in item:
            raise InvalidInput(f"There is no field {name!r:.80}. Use {', '.join(item)}.")
    return {name: item[name] for name in fields} if fields else item


def same(names: str) -> dict[str, str]:
    return {name: name for name in names.split()}


def _bound(operations: Operations, name: str, value: float | str) -> datetime | float | None:
    if name != "duration":
        return moment(operations, name, str(value))
    try:
        return float(value)
    except ValueError:
        raise InvalidInput(f"The duration {value!r:.80} is not a number of seconds.") from None


def _glob(like: str) -> str:
    return re.sub(r"[*?[]", r"[\g<0>]", like.lower()).replace("%", "*").replace("_", "?")
