"""Handlers of Airflow's routes for health, the version and signing in."""

from __future__ import annotations

import asyncio

from runtime.errors import Conflict, NotRunning
from runtime.operations import Operations
from runtime.operations.as_airflow.values import VERSIONS, Json
from runtime.operations.declaring import ANYONE, operation
from runtime.queries.records import when
from runtime.queries.tokens import find_token
from runtime.stores.errors import StoreError
from runtime.web.airflow.forms import Given
from runtime.web.health import STORE_PATIENCE
from runtime.web.routing import Call

PARTS = ("scheduler", "triggerer", "dag_processor")  # The leader is all three.


class Login(Given, kw_only=True):
    """The password is a token, which says whose it is, so any name will do."""

    username: str = ""
    password: str


@operation(role=ANYONE)
async def health(operations: Operations) -> Json:
    """As in Airflow, the status code is 200 whatever the answer says."""
    store, beat = "healthy", None
    try:
        async with asyncio.timeout(STORE_PATIENCE):
            leader = await operations.leader()
        if leader and leader.holder == "runtime":
            beat = when(operations.session.clock.now()).isoformat()
    except (StoreError, NotRunning, TimeoutError):
        store = "unhealthy"
    status = "healthy" if beat else "unhealthy"
    parts = {part: {"status": status, f"latest_{part}_heartbeat": beat} for part in PARTS}
    return {"metadatabase": {"status": store}, **parts}


@operation(role=ANYONE)
async def version(operations: Operations, major: int) -> Json:
    """That of the Airflow whose API this is."""
    return {"version": VERSIONS[major], "git_version": None}


@operation(role=ANYONE)
async def create_token(call: Call, body: Login) -> Json:
    """The token is its own access token, so it keeps its role and ends when it is revoked."""
    if not call.app.access.uses_tokens:
        raise Conflict("Tokens are not used here. Sign in to the application that this is part of.")
    if not await find_token(call.operations.session.db, token := body.password.strip()):
        raise call.app.access.stranger()
    return {"access_token": token}
