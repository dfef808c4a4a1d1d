"""The two pages of a sign-in: one sends a browser to the provider, and one takes it back."""

from __future__ import annotations

import asyncio
import logging
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote, urlsplit

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from runtime.errors import InvalidInput
from runtime.operations import Operations
from runtime.queries.tokens import PERSON, issue
from runtime.sdk import masking
from runtime.settings import Settings
from runtime.web.access import Access
from runtime.web.oidc.attempt import Attempt
from runtime.web.oidc.people import person_from
from runtime.web.oidc.renewal import renewed
from runtime.web.pages import prefix_of, shell
from runtime.web.responses import Refusal, problem_of

if TYPE_CHECKING:
    from runtime.web.oidc.provider import Provider

START, CALLBACK = ["sign-in"], ["sign-in", "callback"]
ATTEMPT_LIFE = 900

log = logging.getLogger("runtime")


class SignInFlow:
    """Asks the provider nothing before somebody signs in, so a start never waits for it."""

    def __init__(self, operations: Operations, access: Access) -> None:
        if not all(map(find_spec, ("authlib", "httpx2"))):
            raise InvalidInput('The oidc_issuer setting needs an extra: pip install ".[oidc]"')
        self._operations, self._access = operations, access
        self._settings = operations.settings
        self._base_url = (self._settings.base_url or "").rstrip("/")
        self._loaded: Provider | None = None
        access.renew = partial(renewed, operations, self._provider)
        masking.add_secret(self._settings.oidc_client_secret or "")

    def offer(self, request: Request) -> dict[str, str]:
        """What the pages must know to offer it. It begins under the name that it will end under."""
        return {"sign-in": f"{self._base_url or prefix_of(request.scope)}/sign-in"}

    async def answer(self, request: Request, segments: list[str]) -> Response | None:
        """None unless the request is for one of the two. A failure is a page that says why."""
        if request.method != "GET" or segments not in (START, CALLBACK):
            return None
        if segments == START:
            attempt: Attempt | None = Attempt.begin(request.query_params.get("next", ""))
        else:
            attempt = Attempt.answered_by(request)
        try:
            if attempt is None:
                raise Refusal(
                    403, "This sign-in took too long, or began in another browser. Try again."
                )
            response = await (self._start if segments == START else self._finish)(request, attempt)
        except Exception as error:
            status, problem, _ = problem_of(error, is_trusted=False)
            log.warning("A sign-in failed: %r", problem.message)
            asked = _page_address(prefix_of(request.scope), attempt.page if attempt else "")
            facts = self.offer(request) | {"refusal": problem.message, "asked-for": asked}
            response = shell(request.scope, facts, status)
        if attempt and segments == CALLBACK:
            self._keep(request, response, attempt, life=0)
        return response

    async def _start(self, request: Request, attempt: Attempt) -> Response:
        provider, afresh = await self._provider(), "afresh" in request.query_params
        address = await provider.address_for(attempt, self._callback(request), afresh=afresh)
        response = RedirectResponse(address, 303)
        self._keep(request, response, attempt, life=ATTEMPT_LIFE)
        return response

    async def _finish(self, request: Request, attempt: Attempt) -> Response:
        """The page needs no cookie, and its requests are same-site: a strict one reaches them."""
        query, provider = request.query_params, await self._provider()
        if "code" not in query:
            cause = query.get("error_description") or query.get("error", "it sent no code")
            raise Refusal(403, f"The provider did not sign you in: {cause.rstrip('.'):.300}.")
        callback, life = self._callback(request), self._settings.oidc_session_life
        code, issuer = query["code"], query.get("iss")
        claims, refresh_token = await provider.claims_for(attempt, callback, code, issuer)
        person = person_from(claims, self._settings)
        secret = await issue(self._operations.session.db, person, PERSON, life, refresh_token)
        await self._operations.acting_as(person)._audit("sign in", f"subject {claims['sub']!r}")
        response = RedirectResponse(_page_address(prefix_of(request.scope), attempt.page), 303)
        self._access.keep_session(request, response, secret)
        return response

    def _keep(self, request: Request, response: Response, attempt: Attempt, *, life: int) -> None:
        response.set_cookie(
            attempt.cookie_name,
            attempt.cookie_value if life else "",
            max_age=life,
            path=urlsplit(self._callback(request)).path,
            secure=self._access.is_secure(request),
            httponly=True,
            samesite="lax",  # A strict one would not come back from the provider's site.
        )

    def _callback(self, request: Request) -> str:
        """A forged host gains nothing: the provider answers only to addresses that it was given."""
        own = f"{request.url.scheme}://{request.url.netloc}{prefix_of(request.scope)}"
        return f"{self._base_url or own}/{'/'.join(CALLBACK)}"

    async def _provider(self) -> Provider:
        self._loaded = self._loaded or await asyncio.to_thread(_load_provider, self._settings)
        return self._loaded


def _load_provider(settings: Settings) -> Provider:
    """The imports and the certificates are too slow for the loop."""
    from runtime.web.oidc.provider import Provider

    return Provider(settings)


def _page_address(prefix: str, page: str) -> str:
    """The page if it is one of ours, and otherwise the first."""
    page = page.removeprefix("/")
    parts = unquote(page.partition("?")[0].partition("#")[0]).split("/")
    is_ours = not page.startswith("/") and ".." not in parts and parts[:1] != START
    return f"{prefix}/{quote(page, safe='/?#%&=+:,;@!$()*') if is_ours else ''}"
