"""What a question to a person offers, and which answers it takes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from runtime.sdk.exceptions import ArgumentError
from runtime.sdk.params import ParamValidationError, validate_conf
from runtime.sdk.spec import ParamSpec
from runtime.triggers.descriptions import answerers

APPROVE, REJECT = "Approve", "Reject"

User = str | Mapping[str, str]
Users = User | Sequence[User] | None


class Form(Struct, omit_defaults=True):
    """It is stored with the wait, so that an answer is checked before the task gets it."""

    options: tuple[str, ...] = (APPROVE, REJECT)
    defaults: tuple[str, ...] = ()
    multiple: bool = False
    params: dict[str, ParamSpec] = {}
    # The people and the groups who may answer. With none of them, any operator may.
    assigned: tuple[str, ...] = ()
    assigned_ids: tuple[str, ...] = ()  # Other names of the same people.
    assigned_groups: tuple[str, ...] = ()

    @classmethod
    def for_people(cls, users: Users, groups: str | Sequence[str] | None = None) -> Form:
        """A yes or no that only they may give. A user is a name, or Airflow's id and name."""
        people = [{"name": user} if isinstance(user, str) else user for user in _listed(users)]
        if not all(isinstance(user, Mapping) and user.get("name") for user in people):
            raise ArgumentError(
                'Give assigned_users as names, or each as {"id": ..., "name": ...}.'
            )
        if not all(isinstance(group, str) and group for group in _listed(groups)):
            raise ArgumentError(f"assigned_groups is {groups!r:.80}. Give a list of names.")
        return cls(
            assigned=tuple(str(user["name"]) for user in people),
            assigned_ids=tuple(str(user["id"]) for user in people if user.get("id")),
            assigned_groups=tuple(_listed(groups)),
        )

    @classmethod
    def of(cls, stored: Mapping[str, Any] | None) -> Form:
        return msgspec.convert(stored or {}, cls)

    def stored(self) -> dict[str, Any]:
        plain: dict[str, Any] = msgspec.to_builtins(self)
        return plain

    @property
    def answerers(self) -> str:
        """Who may answer, in words. Empty if any operator may."""
        return answerers(self.assigned, self.assigned_groups)

    def is_for(self, name: str, groups: Sequence[str]) -> bool:
        is_named = _spelled(name) in map(_spelled, (*self.assigned, *self.assigned_ids))
        return not self.answerers or is_named or not set(groups).isdisjoint(self.assigned_groups)

    def options_for(self, approved: bool) -> list[str]:
        """What a bare yes or no chooses. It never stands for one of several other options."""
        if not approved:
            return [REJECT]
        is_only_way_on = len(self.options) == 1 and self.options[0] != REJECT
        return list(self.options) if is_only_way_on else [APPROVE]

    def allows(self, chosen: Sequence[object]) -> bool:
        is_counted = len(chosen) == 1 or (self.multiple and len(chosen) > 1)
        return is_counted and all(option in self.options for option in chosen)

    def expected(self) -> str:
        return f"{'some' if self.multiple else 'one'} of the options {list(self.options)}"

    def check_params(self, given: Mapping[str, Any]) -> None:
        if unknown := sorted(given.keys() - self.params.keys()):
            raise ParamValidationError(f"The question has no field for {unknown}.")
        validate_conf(self.params, dict(given))


def _listed(given: Any) -> list[Any]:
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable | None):
        return [given]
    return list(given or ())


def _spelled(name: str) -> str:
    """Providers keep an address in whatever letter case it was typed."""
    return name.lower() if "@" in name and name.isascii() else name
