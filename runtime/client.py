"""The operations on a database, for a process that schedules nothing."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

import anyio

from runtime.clock import Clock
from runtime.errors import Conflict
from runtime.operations import Operations
from runtime.principal import Principal
from runtime.session.session import Session, local_actor
from runtime.settings import Settings
from runtime.stores.database import connect

if TYPE_CHECKING:
    from starlette.types import ASGIApp

    from runtime.stores.lease import Lease
    from runtime.web import Auth


class Client(Operations):
    """Use it with `async with`. Keyword arguments are settings.

    Changes go to the leader through the database. With no leader they are applied all the same,
    and the work that they ask for waits for one. Without `create`, the store must exist.
    """

    _migrates = True

    def __init__(
        self,
        db: str | None = None,
        *,
        clock: Clock | None = None,
        settings: Settings | None = None,
        create: bool = True,
        **overrides: Any,
    ) -> None:
        self.settings = Settings.load({"db": db} | overrides, base=settings)
        self.clock = clock or Clock()
        self.observers = []
        self._create = create
        self._principal = Principal(local_actor(), "admin")

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    def asgi(self, *, auth: Auth) -> ASGIApp:
        """The REST API and the pages, to mount in a host app. `auth` says who may use them."""
        from runtime.web import create_app

        return create_app(self, auth=auth)

    async def start(self) -> None:
        if self._session and not self._session.closed:
            self._session.require_own_loop()
            raise Conflict(f"This {type(self).__name__} is started already. Stop it first.")
        url, schema = self.settings.db, self.settings.db_schema
        db = await connect(url, schema, create=self._create, upgrade=self._migrates)
        self._session = Session(db, self.settings, self.clock, _serve_commands_only)

    async def stop(self) -> None:
        if self._session and not self._session.closed:
            self._session.require_own_loop()
            with anyio.CancelScope(shield=True):
                await self._session.close()


async def _serve_commands_only(session: Session, lease: Lease) -> None:
    from runtime.engine.term import serve_commands_only  # Most clients never need the engine.

    await serve_commands_only(session, lease)
