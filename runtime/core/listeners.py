"""The waiting instances that no running code stands for, by what they listen for."""

from __future__ import annotations

from collections.abc import Collection
from functools import lru_cache

from msgspec.structs import replace

from runtime.core.model import Instance
from runtime.sdk import codec
from runtime.sdk.spec import TriggerSpec
from runtime.sdk.workloads import Deferred, Resume, RunInfo
from runtime.triggers.base import classpath_of
from runtime.triggers.signal import ApprovalTrigger, SignalTrigger

Address = tuple[str, str, str]
"""A signal's name, DAG id and run id. Both ids are empty if it is sent to all."""

# A subclass has code of its own to run.
_SIGNAL, _APPROVAL = classpath_of(SignalTrigger), classpath_of(ApprovalTrigger)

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
    if not deferred or deferred.trigger.classpath not in (_SIGNAL, _APPROVAL):
        return None
    name, ids = _name_and_ids(deferred.trigger.kwargs)
    if name is None or ids not in (None, (run.dag_id, run.run_id)):
        return None
    return name, run.dag_id, run.run_id


@lru_cache(maxsize=64)
def _name_and_ids(kwargs: bytes) -> tuple[str | None, tuple[object, object] | None]:
    given = codec.readable(kwargs)
    if not isinstance(given, dict) or given.get("until") is not None:
        return None, None
    name = shared_name(given["name"]) if isinstance(given.get("name"), str) else None
    return name, None if len(given) == 1 else (given.get("dag_id"), given.get("run_id"))


def shared_wait(deferred: Deferred, name: str) -> Deferred:
    """One object for all sensors that wait alike for a signal to their own runs.

    Its trigger leaves out the run's ids, also where it is stored. `runnable` puts them back.
    """
    resume = deferred.resume
    if deferred.trigger.classpath != _SIGNAL or resume.event:
        return deferred
    return _shared_wait(name, resume.method, resume.kwargs, deferred.timeout)


@lru_cache(maxsize=256)
def _shared_wait(name: str, method: str, kwargs: bytes | None, timeout: float | None) -> Deferred:
    trigger = TriggerSpec(_SIGNAL, codec.encode({"name": name}))
    return Deferred(trigger, Resume(method, kwargs), timeout)


def runnable(trigger: TriggerSpec, run: RunInfo) -> TriggerSpec:
    name, ids = _name_and_ids(trigger.kwargs) if trigger.classpath == _SIGNAL else (None, None)
    if name is None or ids:
        return trigger
    whole = {"name": name, "dag_id": run.dag_id, "run_id": run.run_id}
    return replace(trigger, kwargs=codec.encode(whole))


def to_all(address: Address) -> Address:
    return address[0], "", ""
