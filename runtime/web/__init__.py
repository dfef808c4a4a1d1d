"""The REST API, the pages and the metrics, as one ASGI application."""

from __future__ import annotations

from typing import TYPE_CHECKING

from runtime.web.access import Auth
from runtime.web.app import App

if TYPE_CHECKING:
    from runtime.operations import Operations

__all__ = ["App", "Auth", "create_app"]


def create_app(operations: Operations, *, auth: Auth) -> App:
    """`auth` is "tokens", or a function from a request to a `Principal`, `(role, name)` or None."""
    return App(operations, auth)
