"""The execution API: what a worker may do for the one attempt whose token it holds.

401: not our token. 409: another worker has the attempt. 410: the attempt is over.
202 and 503: ask again, here or elsewhere.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Protocol, TypeVar

import msgspec
from msgspec import msgpack
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from runtime.errors import NotRunning
from runtime.executors.remote import relay, wire
from runtime.executors.remote.assignment import Assignment, grant
from runtime.executors.remote.executor import RemoteExecutor
from runtime.executors.remote.tokens import named_by
from runtime.stores.errors import StoreError

if TYPE_CHECKING:
    from runtime.executors.base import Executor
    from runtime.stores.lease import LeaderInfo

T = TypeVar("T")

LEADER_CHECK = 0.25
COMMIT_PATIENCE = 8.0  # Less than a worker's timeout, or its repeats would pile up here.
NOT_LEADING = "This process does not lead."


class Dispatcher(Protocol):
    """The part of a leader that has the workers' attempts."""

    term: int
    executors: dict[str, Executor]

    @property
    def is_leading(self) -> bool: ...

    def is_active(self, workload_id: int) -> bool: ...

    async def settled(self) -> None:
        """Wait until all that was reported so far is committed."""


class Process(Protocol):
    """The `Runtime` that serves this API, whether or not it leads."""

    @property
    def database_name(self) -> str: ...

    def local_dispatcher(self) -> Dispatcher | None: ...

    async def leader(self) -> LeaderInfo | None: ...


class Refusal(Exception):
    """An answer other than 200."""

    def __init__(self, status: int, message: str) -> None:
        self.status, self.message = status, message


def create_app(rt: Process) -> ASGIApp:
    """Mount it at /execution, outside the authentication of users."""

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        try:
            answer = await _from_the_leader(rt, Request(scope, receive))
        except ClientDisconnect:
            return
        status, body = answer or (503, NOT_LEADING.encode())
        kind = "application/msgpack" if status == 200 else "text/plain"
        await Response(body, status, media_type=kind)(scope, receive, send)

    return app


async def listen_for_followers(dispatcher: Dispatcher, database: str) -> asyncio.Server | None:
    return await relay.listen(database, dispatcher.term, partial(_while_leading, dispatcher))


async def _from_the_leader(rt: Process, request: Request) -> relay.Answer | None:
    with suppress(NotRunning, StoreError):
        if dispatcher := rt.local_dispatcher():
            return await _while_leading(dispatcher, request)
        if other := await rt.leader():
            return await relay.forward(request, rt.database_name, other)
    return None


async def _while_leading(dispatcher: Dispatcher, request: Request) -> relay.Answer:
    """A deposed leader's commits never come, and its workers must not wait for them."""
    if not dispatcher.is_leading:
        return 503, NOT_LEADING.encode()
    call = asyncio.create_task(_serve(dispatcher, request))
    try:
        while not (await asyncio.wait([call], timeout=LEADER_CHECK))[0]:
            if not dispatcher.is_leading:
                raise Refusal(503, NOT_LEADING)
        result = call.result()
        if isinstance(result, wire.Answer) and result.error and not dispatcher.is_leading:
            raise Refusal(503, NOT_LEADING)  # The next leader can answer it.
        return 200, msgpack.encode(result)
    except Refusal as refusal:
        return refusal.status, refusal.message.encode()
    finally:
        call.cancel()


async def _serve(dispatcher: Dispatcher, request: Request) -> object:
    name = request.scope["path"].rpartition("/")[2]
    if request.method != "POST" or name not in ("claim", "ask", "report"):
        raise Refusal(404, "The execution API takes a POST to claim, ask or report.")
    executor, assignment = await _authenticate(dispatcher, request)
    if name == "claim":
        return await _claim(executor, assignment, await _body(request, assignment, wire.Claim))
    if not assignment.claimed.is_set():
        raise Refusal(409, "The attempt has not been claimed.")
    if name == "ask":
        return await assignment.answer(await _body(request, assignment, wire.Ask))
    report = await _body(request, assignment, wire.Report)
    return await _report(dispatcher, assignment, report, executor.heartbeat)


async def _authenticate(
    dispatcher: Dispatcher, request: Request
) -> tuple[RemoteExecutor, Assignment]:
    token = request.headers.get("authorization", "").removeprefix("Bearer ")
    named = named_by(token)
    if named and named.term > dispatcher.term:
        raise Refusal(503, "The token is from a later leader.")
    remote = [e for e in dispatcher.executors.values() if isinstance(e, RemoteExecutor)]
    if not (named and remote and remote[0].signer.is_genuine(token, named)):
        raise Refusal(401, "The token is not from a scheduler of this database.")
    for executor in remote:
        if assignment := executor.assignments.get(named.workload_id):
            return executor, assignment
    if dispatcher.is_active(named.workload_id):
        raise Refusal(503, "The attempt is being taken over.")
    await dispatcher.settled()  # Until its end is committed, the next leader could still want it.
    raise Refusal(410, "The attempt is over.")


async def _body(request: Request, assignment: Assignment, kind: type[T]) -> T:
    data = bytearray()
    async for chunk in request.stream():
        data += chunk
        if kind is not wire.Claim:  # A long upload is a sign of life, and a duplicate is not.
            assignment.was_heard = True
    try:
        return msgpack.decode(data, type=kind)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise Refusal(
            400, f"The body is not a {kind.__name__}: {error}. Run one version everywhere."
        ) from None


async def _claim(executor: RemoteExecutor, assignment: Assignment, claim: wire.Claim) -> wire.Grant:
    if not await assignment.claim(claim.claimant):
        raise Refusal(409, "The attempt has been claimed, or is no longer wanted.")
    workload = assignment.workload
    return grant(executor.host, workload, executor.heartbeat, executor.stop_after(workload))


async def _report(
    dispatcher: Dispatcher, assignment: Assignment, report: wire.Report, heartbeat: float
) -> wire.Receipt:
    if not assignment.closed.is_set():
        assignment.receive(report)
    if report.is_last or assignment.closed.is_set():
        size = sum(len(xcom.value) for xcom in getattr(report.outcome, "xcoms", ()))
        await _within(None if size > wire.LARGE else COMMIT_PATIENCE, assignment.closed.wait())
        if not assignment.is_safe:
            raise Refusal(503, NOT_LEADING)
        return wire.Receipt(stop=True)
    if report.notices:  # While this waits the worker sends no heartbeat, so it must not be long.
        await _within(heartbeat, dispatcher.settled())
    return wire.Receipt(stop=assignment.must_stop)


async def _within(seconds: float | None, committed: Awaitable[object]) -> None:
    try:
        await asyncio.wait_for(committed, seconds)
    except TimeoutError:
        raise Refusal(wire.HEARD, "The report is not committed yet.") from None
