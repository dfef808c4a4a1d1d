"""The base of triggers that can only find out by asking again and again."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import AsyncIterator

from runtime.triggers.base import BaseTrigger, TriggerEvent
from runtime.triggers.host import current_host


class PollingTrigger(BaseTrigger):
    """Calls `check` at once and then every `poke_interval` seconds, until it gives an event."""

    def __init__(self, poke_interval: float = 60.0) -> None:
        if poke_interval <= 0:
            raise ValueError(f"poke_interval must be more than 0 seconds, not {poke_interval!r}.")
        self.poke_interval = poke_interval

    @abstractmethod
    async def check(self) -> TriggerEvent | None: ...

    async def run(self) -> AsyncIterator[TriggerEvent]:
        host = current_host.get()
        while (event := await self.check()) is None:
            await host.sleep(self.poke_interval)
        yield event
