"""The base of all triggers, and the events that they yield."""

from __future__ import annotations

import logging
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from functools import lru_cache
from typing import Any, ClassVar

from runtime.signatures import signature_of

_classes: dict[str, type[BaseTrigger]] = {}


def classpath_of(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


class TriggerEvent:
    """What a trigger yields. The deferred task resumes with `payload` as its `event`."""

    def __init__(self, payload: Any = None) -> None:
        self.payload = payload

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.payload!r})"


class TaskEndEvent(TriggerEvent):
    """Ends the deferred task with these XComs, without resuming it."""

    state: ClassVar[str]

    def __init__(self, *, xcoms: dict[str, Any] | None = None) -> None:
        super().__init__(self.state)
        self.xcoms = xcoms or {}


class TaskSuccessEvent(TaskEndEvent):
    """Ends the deferred task as a success, without resuming it."""

    state = "success"


class TaskFailedEvent(TaskEndEvent):
    """Ends the deferred task as a failure, without resuming it."""

    state = "failed"


class TaskSkippedEvent(TaskEndEvent):
    """Ends the deferred task as skipped, without resuming it."""

    state = "skipped"


class BaseTrigger(ABC):
    """Something that a deferred task waits for. `run` is on the event loop and must not block.

    A trigger is stored as its class and arguments, and is built and run afresh after a restart.
    """

    shareable: ClassVar[bool] = False
    """Triggers of this class with equal arguments may be served by one call of `run`."""

    needs_dag_code: ClassVar[bool] = False
    """Its arguments name code in the DAG's file, which is therefore imported before it runs."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        _classes[classpath_of(cls)] = cls

    @abstractmethod
    def run(self) -> AsyncIterator[TriggerEvent]:
        """An async generator. A task resumes on the first event; an asset takes them all."""

    def serialize(self) -> tuple[str, dict[str, Any]]:
        """The class's path and its arguments, by default the attributes of the same names."""
        cls = type(self)
        names = _argument_names(cls)
        if missing := [name for name in names if not hasattr(self, name)]:
            raise TypeError(
                f"Trigger {cls.__name__} cannot be stored: it does not keep its argument "
                f"{missing[0]!r} as self.{missing[0]}. Keep it, or define serialize()."
            )
        return classpath_of(cls), {name: getattr(self, name) for name in names}

    def anchor(self, now: float) -> None:  # noqa: B027
        """Called with the runtime's time when a task defers, before `serialize` and `due`."""

    def due(self) -> tuple[float, Any] | None:
        """The moment and the payload, if this only waits for a time. It is then never run."""
        return None

    async def cleanup(self) -> None:  # noqa: B027
        """Called whenever `run` is over, for whatever reason."""

    async def on_kill(self) -> None:  # noqa: B027
        """Called once if a user or a timeout ends the wait, and never for a restart."""

    @property
    def log(self) -> logging.Logger:
        """Writes to the log of the waiting task."""
        return logging.getLogger("runtime.task.trigger")


class BaseEventTrigger(BaseTrigger):
    """A trigger that can watch an asset, because it yields each outside event only once."""

    asset_state_store: Any = None
    """While it watches, the asset's state store: a place for its cursor."""


def defined_trigger(classpath: str) -> type[BaseTrigger] | None:
    """The trigger class that this process defined last under that path, importable or not."""
    return _classes.get(classpath)


@lru_cache(maxsize=1024)
def _argument_names(cls: type) -> tuple[str, ...]:
    """The constructor's arguments, with its bases' for as long as it passes `**kwargs` on."""
    names: dict[str, None] = {}
    for base in cls.__mro__[:-1]:
        if "__init__" not in vars(base):
            continue
        _, *parameters = signature_of(vars(base)["__init__"]).parameters.values()
        names |= {
            p.name: None for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        }
        if all(p.kind is not p.VAR_KEYWORD for p in parameters):
            break
    return tuple(names)
