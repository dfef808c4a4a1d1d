"""Finds out who is asking, and refuses requests that another site has made a browser send."""

from __future__ import annotations

import base64
import inspect
import ipaddress
from collections.abc import Awaitable, Callable
from typing import Any, Literal
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.responses import Response

from runtime.errors import InvalidInput
from runtime.operations import Operations
from runtime.operations.declaring import Need
from runtime.principal import ROLES, Principal
from runtime.queries.tokens import PERSON, SESSION_LIFE, find_token, principal_of
from runtime.stores.tables.tokens import TokenRow
from runtime.web.oidc.people import with_roles
from runtime.web.pages import prefix_of
from runtime.web.responses import Refusal
from runtime.web.routing import API
from runtime.web.sharing import Shared

SAFE_METHODS = ("GET", "HEAD")
PRIVATE_NAMES = (".localhost", ".local", ".internal", ".svc")  # No public DNS answers for these.


Identity = Principal | tuple[str, str] | None
Auth = Literal["tokens"] | Callable[[Request], Identity | Awaitable[Identity]]


class Access:
    """Owns the way that users are identified, and admits or refuses each request."""

    def __init__(self, operations: Operations, auth: Auth) -> None:
        if auth != "tokens" and not callable(auth):
            raise InvalidInput(
                f'auth is {auth!r:.80}. Give "tokens", or a function that takes the request and '
                "returns a Principal or (role, name), or None to refuse it."
            )
        self._operations = operations
        self._identify = auth if callable(auth) else None
        self._base = urlsplit(operations.settings.base_url or "")
        self._lookups: Shared[TokenRow | None] = Shared()
        self.renew: Callable[[str, TokenRow], Awaitable[TokenRow | None]] | None = None
        """With single sign-on, gives a session as the provider now has it."""

    @property
    def uses_tokens(self) -> bool:
        return self._identify is None

    async def admit(
        self, request: Request, need: Need, *, takes_basic: bool = False
    ) -> Principal | None:
        """The user, who may have what is needed. With no role, nobody is asked for.

        With `takes_basic`, a token may come as a password. Elsewhere that header is a proxy's.
        """
        if request.method not in SAFE_METHODS and self._is_from_another_site(request):
            raise Refusal(403, "A page of another site cannot change anything here.")
        if need.role is None:
            return None
        user = await self._user(request, takes_basic)
        if user is None:
            raise self.stranger()
        need.require_possible(user)
        return user

    def stranger(self) -> Refusal:
        if not self.uses_tokens:
            return Refusal(401, "Sign in to the application that this is part of.")
        message = (
            "The token is missing, used up, expired or revoked. Make one with `runtime tokens "
            "create`, or a sign-in link with `runtime tokens link`."
        )
        return Refusal(401, message, {"www-authenticate": "Bearer"})

    def keep_session(self, request: Request, response: Response, secret: str | None) -> None:
        """Have the browser remember a session or, with no secret, forget it."""
        response.set_cookie(
            self._cookie_name(request),
            secret or "",
            max_age=SESSION_LIFE if secret else 0,
            path=prefix_of(request.scope) + API,
            secure=self.is_secure(request),
            httponly=True,
            samesite="strict",
        )

    def runtime_of(self, request: Request) -> str | None:
        return request.cookies.get(self._cookie_name(request))

    def is_secure(self, request: Request) -> bool:
        return "https" in (request.scope["scheme"], self._base.scheme)

    def _cookie_name(self, request: Request) -> str:
        """Browsers share cookies between ports, and two servers must not sign each other out.

        A proxy may give each process its own host, and all of them must find the cookie.
        """
        port = (self._base.netloc or request.headers.get("host", "")).rpartition(":")[2]
        return f"runtime_session_{port}" if port.isascii() and port.isdigit() else "runtime_session"

    async def _user(self, request: Request, takes_basic: bool) -> Principal | None:
        if self._identify:
            self._require_own_host(request)
            answer = self._identify(request)
            return _as_user(await answer if inspect.isawaitable(answer) else answer)
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        secret = bearer.strip() if scheme.lower() == "bearer" else self.runtime_of(request)
        if takes_basic and scheme.lower() == "basic":
            secret = _password_in(bearer)
        if not secret:
            return None
        token = await self._lookups.read(secret, lambda: self._find(secret))
        user = principal_of(token) if token else None
        if user and token and token.kind == PERSON:  # A change of the settings counts at once.
            return with_roles(user.name, user.groups, self._operations.settings)
        return user

    async def _find(self, secret: str) -> TokenRow | None:
        token = await find_token(self._operations.session.db, secret)
        return await self.renew(secret, token) if token and self.renew else token

    def _is_from_another_site(self, request: Request) -> bool:
        """Browsers set these headers themselves. A request with neither is not from a page."""
        if site := request.headers.get("sec-fetch-site"):
            return site not in ("same-origin", "none")
        origin = request.headers.get("origin")
        ours = request.headers.get("host"), self._base.netloc or None
        return origin is not None and origin.partition("://")[2] not in ours

    def _require_own_host(self, request: Request) -> None:
        """A site can point its name at our address, and a function may trust the address alone.

        Tokens need no such check, as a browser keeps cookies by name. Nor does TLS.
        """
        host = request.headers.get("host", "").lower().partition(":")[0]
        is_public_name = "." in host and not host.endswith(PRIVATE_NAMES) and not _is_address(host)
        if is_public_name and host != self._base.hostname and not _is_over_tls(request):
            remedy = "If it is, put the application's address in the base_url setting."
            raise Refusal(403, f"{host!r:.80} is not known as a name of this server. {remedy}")


def _password_in(credentials: str) -> str | None:
    try:
        return base64.b64decode(credentials).decode().partition(":")[2].strip()
    except ValueError:
        return None


def _is_over_tls(request: Request) -> bool:
    """A page can send X-Forwarded-Proto, but only a browser Sec-Fetch-Site, and only over TLS."""
    headers = request.headers
    is_direct = request.scope["scheme"] == "https" and "x-forwarded-proto" not in headers
    return is_direct or "sec-fetch-site" in headers


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def _as_user(answer: Any) -> Principal | None:
    if not answer:
        return None
    match answer:
        case Principal():
            return answer
        case (role, str(name)) if role in ROLES:
            return Principal(name, role)
    raise TypeError(
        f"The auth function returned {answer!r:.80}. It must return None, a Principal "
        f"or (role, name), with one of the roles {', '.join(ROLES)}."
    )
