"""Waits for an HTTP endpoint."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ClassVar

from runtime.sdk.connection import Connection
from runtime.sdk.model.context import Context
from runtime.sdk.sensors.base import DeferrableSensor
from runtime.sdk.support.awaiting import is_async_callable
from runtime.sdk.support.calling import context_keywords
from runtime.triggers.http import HttpTrigger
from runtime.urls import is_http_url


class HttpSensor(DeferrableSensor):
    """Waits for a 2xx answer that `response_check`, if given, accepts.

    `endpoint` is a whole URL, or a path under the connection (by default `http_default`). No
    answer, or a status in `response_error_codes_allowlist`, means "not yet"; any other fails.
    """

    template_fields: Collection[str] = ("endpoint", "request_params", "headers")
    template_fields_renderers: ClassVar[dict[str, str]] = {"endpoint": "url"}
    prefers_trigger = False

    def __init__(
        self,
        *,
        endpoint: str,
        http_conn_id: str | None = None,
        method: str = "GET",
        request_params: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        response_error_codes_allowlist: Sequence[int | str] | None = None,
        response_check: Callable[..., Any] | None = None,
        request_timeout: float = 30.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.endpoint = endpoint
        self.http_conn_id = http_conn_id
        self.method = method
        self.request_params = request_params
        self.headers = headers
        codes = (404,) if response_error_codes_allowlist is None else response_error_codes_allowlist
        self.response_error_codes_allowlist = [int(code) for code in codes]
        self.response_check = response_check
        self.request_timeout = request_timeout

    async def check(self, context: Context) -> Any:
        request = self._request()
        conn_id = request.http_conn_id
        connection = None if conn_id is None else (await Connection.aget(conn_id)).to_data()
        response, accept = await request.fetch(connection, self.log), self.response_check
        if response is None or accept is None:
            return response is not None
        keywords = context_keywords(accept, [response], {}, context)
        if is_async_callable(accept):
            return await accept(response, **keywords)
        return await asyncio.to_thread(accept, response, **keywords)

    async def trigger(self, context: Context) -> HttpTrigger | None:
        return self._request() if self.response_check is None else None

    def _request(self) -> HttpTrigger:
        default_connection = None if is_http_url(self.endpoint) else "http_default"
        return HttpTrigger(
            endpoint=self.endpoint,
            http_conn_id=self.http_conn_id or default_connection,
            method=self.method,
            data=self.request_params,
            headers=self.headers,
            waiting_codes=self.response_error_codes_allowlist,
            request_timeout=self.request_timeout,
            poke_interval=self.poke_interval,
        )
