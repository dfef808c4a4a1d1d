"""Retry policies: they choose, from a try's exception, whether and when the task is tried again."""

from __future__ import annotations

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from enum import Enum
from typing import Any

Kind = type[BaseException] | str


class RetryAction(Enum):
    """What follows a failure. No action gives a task more tries than its `retries`."""

    RETRY = "retry"
    FAIL = "fail"
    DEFAULT = "default"


@dataclass(frozen=True)
class RetryDecision:
    """A policy's answer. Without a delay, the task's own applies."""

    action: RetryAction = RetryAction.DEFAULT
    retry_delay: timedelta | None = None
    reason: str | None = None

    @classmethod
    def fail(cls, reason: str | None = None) -> RetryDecision:
        return cls(RetryAction.FAIL, None, reason)

    @classmethod
    def retry(cls, delay: timedelta | None = None, reason: str | None = None) -> RetryDecision:
        return cls(RetryAction.RETRY, delay, reason)

    @classmethod
    def default(cls) -> RetryDecision:
        return cls()


class RetryPolicy(ABC):
    """What a task's `retry_policy` derives from. It is asked where the task ran."""

    @abstractmethod
    def evaluate(
        self, exception: BaseException, try_number: int, max_tries: int, context: Any = None
    ) -> RetryDecision: ...


@dataclass
class RetryRule:
    """What to do on some exceptions, each given as a class or as its import path."""

    exception: Kind | list[Kind]
    action: RetryAction = RetryAction.RETRY
    retry_delay: timedelta | None = None
    reason: str | None = None
    match_subclasses: bool = True

    def matches(self, exc: BaseException) -> bool:
        classes = tuple(self._classes())
        return isinstance(exc, classes) if self.match_subclasses else type(exc) in classes

    def _classes(self) -> Iterator[type]:
        for kind in self.exception if isinstance(self.exception, list) else [self.exception]:
            with suppress(ImportError, AttributeError):  # What is not installed was not raised.
                yield pkgutil.resolve_name(kind) if isinstance(kind, str) else kind


@dataclass
class ExceptionRetryPolicy(RetryPolicy):
    """The first rule that matches decides."""

    rules: Sequence[RetryRule]
    default: RetryAction = RetryAction.DEFAULT

    def evaluate(
        self, exception: BaseException, try_number: int, max_tries: int, context: Any = None
    ) -> RetryDecision:
        rule = next((rule for rule in self.rules if rule.matches(exception)), None)
        if rule is None:
            return RetryDecision(self.default)
        return RetryDecision(rule.action, rule.retry_delay, rule.reason)
