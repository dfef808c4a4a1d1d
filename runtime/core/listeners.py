"""The waiting instances that no running code stands for, by what they listen for."""

from __future__ import annotations

from collections.abc import Collection
from functools import lru_cache

from runtime.core.model import Instance
from runtime.sdk import codec
from runtime.triggers.base import classpath_of
from runtime.triggers.signal import ApprovalTrigger, SignalTrigger

Address = tuple[str, str, str]
"""A signal's name, DAG id and run id. Both ids are empty if it is sent to all."""

# A subclass has code of its own to run.
_SIGNAL_TRIGGERS = classpath_of(SignalTrigger), classpath_of(ApprovalTrigger)

shared_name = lru_cache(maxsize=256)(str)
"""One copy of a name that many wait for. Unlike `sys.intern`, it never keeps one for good."""


class Listeners:
    """Owns the index. Most addresses have one listener, which is then kept without a container."""

    def __init__(self) -> None:
        self._by_address: dict[Address, Instance | dict[Instance, None]] = {}

    def __bool__(self) -> bool:
        return bool(self._by_address)

    def at(self, address: Address) -> Collection[Instance]:
        found = self._by_address.get(address, ())
        return (found,) if isinstance(found, Instance) else found

    def add(self, address: Address, instance: Instance) -> None:
        others = self._by_address.setdefault(address, instance)
        if isinstance(others, dict):
            others[instance] = None
        elif others is not instance:
            self._by_address[address] = {others: None, instance: None}

    def remove(self, address: Address, instance: Instance) -> None:
        found = self._by_address.get(address)
        if isinstance(found, dict):
            found.pop(instance, None)
        if found is instance or found == {}:
            del self._by_address[address]


def signal_of(instance: Instance) -> Address | None:
    """The signal of a deferred instance whose trigger would do nothing but wait for it."""
    deferred, run = instance.detail and instance.detail.deferred, instance.task.run.row
    if not deferred or deferred.trigger.classpath not in _SIGNAL_TRIGGERS:
        return None
    given = codec.readable(deferred.trigger.kwargs)
    if not isinstance(given, dict) or given.get("until") is not None:
        return None
    name, ids = given.get("name"), (given.get("dag_id"), given.get("run_id"))
    if not isinstance(name, str) or ids != (run.dag_id, run.run_id):
        return None
    return shared_name(name), run.dag_id, run.run_id


def to_all(address: Address) -> Address:
    return address[0], "", ""
