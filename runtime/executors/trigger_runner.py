"""Runs triggers on the loop: builds each from its stored form, and reports how it ended."""

from __future__ import annotations

import asyncio
import pkgutil
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

import anyio.to_thread

from runtime.executors.base import ExecutorHost
from runtime.executors.logs import begin_prints, fail, finish_prints, note
from runtime.executors.runner import describe
from runtime.loading.code_cache import LoadFailed
from runtime.loading.module_set import current_set, is_hosts, set_of
from runtime.loading.scope import importing
from runtime.sdk import codec
from runtime.sdk.assets import Asset
from runtime.sdk.model.state_store import AssetStateStores
from runtime.sdk.protocol import AssetChanged, Channel, Notice, Request, T, current_channel
from runtime.sdk.workloads import (
    AssetUpdate,
    Error,
    Failed,
    Fired,
    Outcome,
    RunTrigger,
    Skipped,
    Source,
    Succeeded,
    XCom,
)
from runtime.triggers.base import (
    BaseEventTrigger,
    BaseTrigger,
    TaskEndEvent,
    TriggerEvent,
    classpath_of,
    defined_trigger,
)
from runtime.triggers.host import current_host

HOOK_TIMEOUT = 30.0
"""Seconds that `on_kill` and `cleanup` may each take."""


class TriggerRunner:
    """Owns the running triggers of one term."""

    def __init__(self, host: ExecutorHost) -> None:
        self._host = host
        self._shared: dict[tuple[type[BaseTrigger], bytes, object], _SharedWatcher] = {}

    async def execute(self, workload: RunTrigger) -> Outcome:
        """Run the trigger until its first event or, for an asset, for as long as it yields."""
        host = self._host
        channel = host.channel(workload)

        def is_stopped() -> bool:
            return host.stop_reason(workload) is not None

        def is_killed() -> bool:
            return host.stop_reason(workload) in ("user", "timeout")

        with self._running_on(channel):
            try:
                cls = await self._find_class(workload, channel)
                trigger = cls(**codec.decode(workload.trigger.kwargs))
            except BaseException as error:
                if is_stopped():
                    raise asyncio.CancelledError from None
                return fail(channel, describe(error))
            if (uri := workload.asset) and isinstance(trigger, BaseEventTrigger):
                trigger.asset_state_store = AssetStateStores(channel, lambda: [Asset(uri)])
            if not trigger.shareable or workload.asset is not None:
                return await _watch(trigger, channel, workload.asset, is_stopped, is_killed)
        return await self._share(trigger, workload, channel, is_killed)

    async def _share(
        self,
        trigger: BaseTrigger,
        workload: RunTrigger,
        channel: Channel,
        is_killed: Callable[[], bool],
    ) -> Outcome:
        key = (type(trigger), workload.trigger.kwargs, current_set.get())
        watcher = self._shared.get(key)
        if watcher is None or watcher.is_decided:
            watcher = self._shared[key] = _SharedWatcher(channel)
            with self._running_on(watcher):
                watcher.start(trigger)
        answer = watcher.join(channel)
        try:
            return await answer
        finally:
            if watcher.has_only(answer):
                if self._shared.get(key) is watcher:
                    del self._shared[key]
                await watcher.stop(is_killed())
            else:
                watcher.leave(answer)

    @contextmanager
    def _running_on(self, channel: Channel) -> Iterator[None]:
        host_token = current_host.set(self._host.triggers)
        channel_token = current_channel.set(channel)
        try:
            yield
        finally:
            current_channel.reset(channel_token)
            current_host.reset(host_token)

    async def _find_class(self, workload: RunTrigger, channel: Channel) -> type[BaseTrigger]:
        classpath, source = workload.trigger.classpath, workload.source
        cls = defined_trigger(classpath)
        if cls is None and classpath.startswith("runtime.triggers."):
            cls = await self._import_class(classpath, source, channel)
        if cls is None or cls.needs_dag_code or _may_be_outdated(cls, source):
            try:
                dag = await self._host.library.load(source, workload.dag_id, channel)
            except LoadFailed:
                if cls is None or _may_be_outdated(cls, source):
                    raise
            else:
                current_set.set(set_of(dag))  # For the rest of this workload's task.
            cls = defined_trigger(classpath)
            if cls and _may_be_outdated(cls, source):
                cls = _local_class(classpath, cls) if "<locals>" in classpath else None
        return cls or await self._import_class(classpath, source, channel)

    async def _import_class(
        self, classpath: str, source: Source, channel: Channel
    ) -> type[BaseTrigger]:
        def find() -> object:
            with importing(source, channel):
                return pkgutil.resolve_name(classpath)

        try:
            async with asyncio.timeout(self._host.settings.import_timeout):
                found = await anyio.to_thread.run_sync(find, abandon_on_cancel=True)
        except (ImportError, AttributeError, ValueError, TimeoutError) as error:
            raise LoadFailed(
                f"The trigger class {classpath!r} could not be imported ({error!r}). "
                "Define it at the top level of the DAG's file or of an importable module."
            ) from error
        if not (isinstance(found, type) and issubclass(found, BaseTrigger)):
            raise TypeError(f"{classpath!r} is not a trigger. It must subclass BaseTrigger.")
        return found


class _SharedWatcher:
    """One run of a shareable trigger. It is also that run's channel, and speaks for all waiters."""

    def __init__(self, first: Channel) -> None:
        self.xcom_limit, self.base_url = first.xcom_limit, first.base_url
        self._waiters: dict[asyncio.Future[Outcome], Channel] = {}
        self._is_stopped = self._is_killed = self.is_decided = False

    def start(self, trigger: BaseTrigger) -> None:
        self._task = asyncio.create_task(self._run(trigger))

    async def _run(self, trigger: BaseTrigger) -> None:
        def decide() -> None:
            self.is_decided = True  # Whoever comes during the clean-up must look for themselves.

        try:
            outcome = await _watch(
                trigger, self, None, lambda: self._is_stopped, lambda: self._is_killed, decide
            )
        except Exception as error:
            decide()
            outcome = Failed(describe(error))
        for answer in self._waiters:
            if not answer.done():
                answer.set_result(outcome)

    def join(self, channel: Channel) -> asyncio.Future[Outcome]:
        answer = asyncio.get_running_loop().create_future()
        self._waiters[answer] = channel
        return answer

    def has_only(self, answer: asyncio.Future[Outcome]) -> bool:
        return len(self._waiters) == 1 and answer in self._waiters

    def leave(self, answer: asyncio.Future[Outcome]) -> None:
        del self._waiters[answer]

    async def stop(self, is_killed: bool) -> None:
        if not self._task.done():
            self._is_stopped, self._is_killed = True, is_killed
            self._task.cancel()
            await asyncio.wait([self._task])

    @property
    def _channel(self) -> Channel:
        return next(iter(self._waiters.values()))

    async def ask(self, request: Request[T]) -> T:
        return await self._channel.ask(request)

    def ask_blocking(self, request: Request[T]) -> T:
        return self._channel.ask_blocking(request)

    def tell(self, notice: Notice) -> None:
        for channel in list(self._waiters.values()):
            channel.tell(notice)

    def now(self) -> float:
        return self._channel.now()

    async def sleep_until(self, moment: float) -> None:
        await self._channel.sleep_until(moment)


async def _watch(
    trigger: BaseTrigger,
    channel: Channel,
    asset: str | None,
    is_stopped: Callable[[], bool],
    is_killed: Callable[[], bool],
    on_decided: Callable[[], None] | None = None,
) -> Outcome:
    """Only the caller knows if it cancelled: a trigger can raise a cancellation, or swallow one."""
    close = None
    begin_prints(channel)
    try:
        events = trigger.run()
        if asyncio.iscoroutine(events):
            events.close()
            raise TypeError(f"{type(trigger).__name__}.run() must yield its event, not return it.")
        close = getattr(events, "aclose", None)
        async for event in events:
            if not isinstance(event, TriggerEvent):
                raise TypeError(f"{type(trigger).__name__} yielded {event!r}, not a TriggerEvent.")
            if asset is None:
                outcome = _outcome_of(event, channel)
                break
            channel.tell(AssetChanged(AssetUpdate(asset, _asset_extra(event, channel))))
            await asyncio.sleep(0)  # One that never awaits must not keep the loop to itself.
        else:
            outcome = Succeeded() if asset or is_stopped() else fail(channel, _no_event(trigger))
    except GeneratorExit:
        raise
    except BaseException as error:
        outcome = Succeeded() if is_stopped() else fail(channel, describe(error))
    if on_decided is not None:
        on_decided()
    if is_killed():
        await _call_hook(trigger.on_kill, channel)
    if close is not None:
        await _call_hook(close, channel)
    await _call_hook(trigger.cleanup, channel)
    finish_prints(channel)
    if is_stopped():
        raise asyncio.CancelledError
    return outcome


async def _call_hook(hook: Callable[[], Awaitable[object] | None], channel: Channel) -> None:
    """A hook that fails or hangs is logged, and changes nothing about the outcome."""
    try:
        async with asyncio.timeout(HOOK_TIMEOUT):
            if (pending := hook()) is not None:
                await pending
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        note(channel, f"The trigger's {hook.__name__}() did not finish: {describe(error)}")


def _outcome_of(event: TriggerEvent, channel: Channel) -> Outcome:
    if not isinstance(event, TaskEndEvent):
        return Fired(_encode(event.payload, channel))
    xcoms = tuple(
        XCom(
            key, _encode(value, channel), len(value) if type(value) in (list, tuple, dict) else None
        )
        for key, value in event.xcoms.items()
    )
    if event.state == "failed":
        return Failed(Error("TaskFailedEvent", "The trigger failed the task."), xcoms=xcoms)
    return Succeeded(xcoms) if event.state == "success" else Skipped(xcoms=xcoms)


def _asset_extra(event: TriggerEvent, channel: Channel) -> bytes:
    return _encode({"from_trigger": True, "payload": event.payload}, channel)


def _encode(value: object, channel: Channel) -> bytes:
    data = codec.encode(value)
    if len(data) > channel.xcom_limit:
        raise ValueError(
            f"The trigger's event is {len(data):,} bytes; the limit is {channel.xcom_limit:,}. "
            "Yield a reference to the data instead."
        )
    return data


def _no_event(trigger: BaseTrigger) -> Error:
    return Error("TaskDeferralError", f"{type(trigger).__name__}.run() ended without an event.")


def _local_class(classpath: str, latest: type[BaseTrigger]) -> type[BaseTrigger]:
    """A class that a function made cannot be imported. Its methods tell whose version it is."""
    owner = current_set.get()
    own = {id(vars(record.module)) for record in owner.finished} if owner else set()
    classes: list[Any] = [BaseTrigger]
    for cls in classes:
        classes += cls.__subclasses__()
        spaces = (id(getattr(value, "__globals__", None)) for value in vars(cls).values())
        if classpath_of(cls) == classpath and not own.isdisjoint(spaces):
            latest = cls
    return latest


def _may_be_outdated(cls: type, source: Source) -> bool:
    """Whether the class comes from the DAG's folder, of which each version has its own."""
    if source.module is not None or cls.__module__.startswith("runtime."):
        return False
    return not is_hosts(cls.__module__)
