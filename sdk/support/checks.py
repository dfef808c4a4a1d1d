"""Checks on what an author wrote, and the wording of their refusals."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterable
from enum import StrEnum
from typing import TypeVar

from runtime.sdk.exceptions import ArgumentError, DagDefinitionError
from runtime.sdk.location import Location, locate
from runtime.sdk.support.semantics import Semantics

SCALARS = frozenset({type(None), bool, int, float, str, bytes})
E = TypeVar("E", bound=StrEnum)

ID_LIMIT = 250
_ID = re.compile(r"[\w.-]+")


def suggest(name: str, known: Iterable[str], otherwise: str = "") -> str:
    """A sentence, with a space before it, that offers the nearest known name."""
    from runtime.errors import suggestion

    return f" {offer}" if (offer := suggestion(name, known, "")) else otherwise


def check_id(kind: str, value: object) -> None:
    if not isinstance(value, str) or not _ID.fullmatch(value) or len(value.encode()) > ID_LIMIT:
        raise ArgumentError(
            f"{value!r} cannot be a {kind} id. "
            f"Use letters, digits, dashes, dots and underscores, up to {ID_LIMIT} bytes."
        )


def check_names(taker: str, given: Iterable[str], known: Iterable[str]) -> None:
    known = set(known)
    for name in given:
        if name not in known:
            remedy = suggest(name, known, " Remove it.")
            raise ArgumentError(f"{taker} takes no argument {name!r}.{remedy}")


def check_count(name: str, value: object, least: int) -> None:
    """Refuse anything but None or a whole number from `least` up that a database can hold."""
    if value is not None and not (isinstance(value, int) and least <= value < 2**31):
        raise ArgumentError(
            f"{name} must be a whole number from {least} to {2**31 - 1}, not {value!r}."
        )


def choose(choices: type[E], name: str, value: str) -> E:
    try:
        return choices(value)
    except ValueError:
        known = [choice.value for choice in choices]
        remedy = suggest(str(value), known, f" Use one of {', '.join(known)}.")
        raise ArgumentError(f"{value!r} is not a {name}.{remedy}") from None


def warn(message: str, where: Location | None = None) -> None:
    warnings.warn_explicit(message, UserWarning, *(where or locate()))


def no_effect(message: str, semantics: Semantics, where: Location | None = None) -> None:
    """Refuse something that would do nothing. An Airflow file must still load, so only warn."""
    if semantics.refuse_no_effect:
        raise DagDefinitionError(message, where)
    warn(message, where)
