"""What a question to a person offers, and which answers it takes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from runtime.sdk.params import ParamValidationError, validate_conf
from runtime.sdk.spec import ParamSpec

APPROVE, REJECT = "Approve", "Reject"


class Form(Struct, omit_defaults=True):
    """It is stored with the wait, so that an answer is checked before the task gets it."""

    options: tuple[str, ...] = (APPROVE, REJECT)
    defaults: tuple[str, ...] = ()
    multiple: bool = False
    params: dict[str, ParamSpec] = {}
    assigned: tuple[str, ...] = ()  # The names of those who may answer. If empty, anyone may.

    @classmethod
    def of(cls, stored: Mapping[str, Any] | None) -> Form:
        return msgspec.convert(stored or {}, cls)

    def stored(self) -> dict[str, Any]:
        plain: dict[str, Any] = msgspec.to_builtins(self)
        return plain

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
