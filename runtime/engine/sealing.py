"""Encrypts arguments that hold a secret and must be stored whole: a trigger's and an executor's."""

from __future__ import annotations

import asyncio
import base64
import hashlib
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from runtime.sdk import codec
from runtime.sdk.masking import SecretSet, mask_value, secrets_of
from runtime.sdk.spec import DagSpec, TriggerSpec
from runtime.sdk.workloads import (
    Deferred,
    ExecuteTask,
    Fired,
    Outcome,
    Resume,
    RunTrigger,
    Workload,
)
from runtime.stores.errors import NoSecretKey, StoreError

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

SEALED = b"\xc1sealed"  # No encoded value starts with this byte.
SEALED_CONFIG = "$sealed"

# The API reads these triggers' arguments. An approval's were masked when it was asked.
_READ_BY_OTHERS = "runtime.triggers.signal."


class Sealer:
    """Owns the cipher. Equal values are sealed alike, so a DAG's version does not change."""

    def __init__(self, shared_key: Callable[[], Awaitable[bytes]]) -> None:
        self._shared_key = shared_key
        self._cipher: AESSIV | None = None
        self._making = asyncio.Lock()  # The first call makes the key, and there must be one only.

    async def seal_spec(self, spec: DagSpec) -> DagSpec:
        tasks, assets = list(spec.tasks), list(spec.assets)
        for place, task in enumerate(tasks):
            if config := task.executor_config:
                data = await self._seal(codec.encode(config))
                if data.startswith(SEALED):
                    config = {SEALED_CONFIG: base64.b64encode(data).decode()}
                    tasks[place] = replace(task, executor_config=config)
        for place, asset in enumerate(assets):
            if asset.watchers:
                watchers = [await self._seal_trigger(each) for each in asset.watchers]
                assets[place] = replace(asset, watchers=tuple(watchers))
        sealed = replace(spec, tasks=tuple(tasks), assets=tuple(assets))
        return spec if sealed == spec else sealed

    async def seal_outcome(self, outcome: Outcome, workload: Workload) -> Outcome:
        conf = secrets_of(workload.run.conf) if workload.run else None
        if isinstance(outcome, Fired):
            return Fired(await self._seal_result(outcome.event, conf))
        if isinstance(outcome, Deferred):
            resume = await _changed(outcome.resume, lambda data: self._seal(data, conf))
            trigger = await self._seal_trigger(outcome.trigger, conf)
            return replace(outcome, trigger=trigger, resume=resume)
        return outcome

    async def seal_event(self, event: bytes, conf: bytes) -> bytes:
        return await self._seal_result(event, secrets_of(conf))

    async def open(self, workload: Workload) -> Workload:
        """The workload as an executor needs it. The one that is given stays sealed."""
        if isinstance(workload, RunTrigger):
            kwargs = await self._open(workload.trigger.kwargs)
            return replace(workload, trigger=replace(workload.trigger, kwargs=kwargs))
        changes: dict[str, Any] = {}
        if text := (workload.executor_config or {}).get(SEALED_CONFIG):
            changes["executor_config"] = codec.decode(await self._open(base64.b64decode(text)))
        if isinstance(workload, ExecuteTask) and workload.resume:
            changes["resume"] = await _changed(workload.resume, self._open)
        return replace(workload, **changes) if changes else workload

    async def seal_value(self, data: bytes) -> bytes:
        """For a value that may hold secrets of which nothing is known."""
        try:
            return SEALED + (await self._get_cipher()).encrypt(data, None)
        except NoSecretKey:  # Then it is stored as the step's result would have been.
            return data

    async def open_value(self, data: bytes) -> bytes:
        return await self._open(data)

    async def _seal_trigger(
        self, trigger: TriggerSpec, conf: SecretSet | None = None
    ) -> TriggerSpec:
        if trigger.classpath.startswith(_READ_BY_OTHERS):
            return trigger
        return replace(trigger, kwargs=await self._seal(trigger.kwargs, conf))

    async def _seal_result(self, event: bytes, conf: SecretSet | None) -> bytes:
        try:
            return await self._seal(event, conf)
        except NoSecretKey:  # Then it is stored as the XCom is that comes of it.
            return event

    async def _seal(self, data: bytes, conf: SecretSet | None = None) -> bytes:
        value = codec.readable(data)
        if data.startswith(SEALED) or mask_value(value, beside=conf) == value:
            return data
        return SEALED + (await self._get_cipher()).encrypt(data, None)

    async def _open(self, data: bytes) -> bytes:
        if not data.startswith(SEALED):
            return data
        from cryptography.exceptions import InvalidTag

        try:
            return (await self._get_cipher()).decrypt(data.removeprefix(SEALED), None)
        except InvalidTag:
            raise StoreError(
                "Its arguments were encrypted under a secret key that is gone. Clear the task."
            ) from None

    async def _get_cipher(self) -> AESSIV:
        from cryptography.hazmat.primitives.ciphers.aead import AESSIV

        async with self._making:
            if self._cipher is None:
                key = hashlib.sha512(b"sealing" + await self._shared_key()).digest()
                self._cipher = AESSIV(key)
            return self._cipher


async def _changed(resume: Resume, change: Callable[[bytes], Awaitable[bytes]]) -> Resume:
    kwargs, event = [data and await change(data) for data in (resume.kwargs, resume.event)]
    return replace(resume, kwargs=kwargs, event=event)
