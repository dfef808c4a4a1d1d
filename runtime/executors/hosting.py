"""What the program that embeds a runtime lends to the tasks in its process, and wraps them in."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from keyword import iskeyword
from typing import TYPE_CHECKING, Any

from runtime.errors import InvalidInput
from runtime.sdk.spec import RETURN_KEY
from runtime.sdk.support.awaiting import is_async_callable
from runtime.sdk.support.calling import parameters_of
from runtime.sdk.workloads import Outcome

if TYPE_CHECKING:
    from runtime.executors.runner import Attempt
    from runtime.sdk.model.context import Context

Call = Callable[[], Awaitable[Any]]
Middleware = Callable[["Context", Call], Awaitable[object]]


class Hosting:
    """Owns a runtime's `resources` and `middleware`, checked."""

    def __init__(
        self, resources: Mapping[str, object] | None = None, middleware: Iterable[Middleware] = ()
    ) -> None:
        if not isinstance(resources, Mapping | None):
            raise InvalidInput(f'resources is {resources!r:.80}. Give a dict: {{"db": pool}}.')
        if not isinstance(middleware, Iterable):
            raise InvalidInput(f"middleware is {middleware!r:.80}. Give a list of functions.")
        self.resources, self.middleware = dict(resources or {}), tuple(middleware)
        for name in self.resources:
            _check_name(name)
        for around in self.middleware:
            _check_middleware(around)
        wrappers = (getattr(each, "__qualname__", type(each).__name__) for each in self.middleware)
        self.names = [*sorted(self.resources), *(f"{name}()" for name in wrappers)]
        """Equal in two processes that can stand in for each other."""

    async def wrap(self, attempt: Attempt, run: Callable[[], Awaitable[Outcome]]) -> Outcome:
        """Await `run` inside the middleware, which can fail an attempt but not make it succeed."""
        context = attempt.open_to_middleware()
        if context is None:
            return await run()
        outcome: Outcome | None = None
        is_called = False

        async def call() -> Any:
            nonlocal outcome, is_called
            if is_called:
                raise RuntimeError("A middleware awaited call() twice. Give the task `retries`.")
            is_called = True
            outcome = await run()
            if attempt.raised is not None:
                raise attempt.raised
            return attempt.returned

        outermost: Call = call
        for around in reversed(self.middleware):
            outermost = partial(around, context, outermost)
        try:
            await outermost()
            if outcome is None:
                raise RuntimeError("A middleware returned before the task ended. Await call().")
        except BaseException as error:
            if outcome is not None and error is attempt.raised:
                return outcome
            if isinstance(error, asyncio.CancelledError):
                raise
            context.runtime.unsent.pop(RETURN_KEY, None)
            return attempt.ended_by(error, context)
        finally:
            attempt.raised = None  # Its traceback holds the attempt.
        return outcome


def _check_name(name: object) -> None:
    from runtime.sdk.model.context_keys import NATIVE_KEYS

    if not isinstance(name, str) or not name.isidentifier() or iskeyword(name):
        raise InvalidInput(f"No parameter can be named as the resource {name!r}. Rename it.")
    if name in NATIVE_KEYS:
        raise InvalidInput(f"The resource {name!r} has the name of a context key. Rename it.")


def _check_middleware(around: Middleware) -> None:
    remedy = "Write it as `async def around(context, call)`."
    if not is_async_callable(around):
        raise InvalidInput(f"The middleware {around!r:.80} is not an async function. {remedy}")
    try:
        parameters_of(around).signature.bind(None, None)
    except TypeError:
        raise InvalidInput(
            f"The middleware {around!r:.80} has other parameters. {remedy}"
        ) from None
