"""Talks to the provider, through Authlib, which checks what it answers."""

from __future__ import annotations

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.base_client import BaseApp, FrameworkIntegration
from authlib.integrations.base_client.async_app import AsyncOAuth2Mixin
from authlib.integrations.base_client.async_openid import AsyncOpenIDMixin
from authlib.integrations.httpx_client import AsyncOAuth2Client
from joserfc.errors import JoseError

from runtime.settings import Settings
from runtime.web.oidc.attempt import Attempt
from runtime.web.oidc.people import Claims, lacks_something
from runtime.web.responses import Refusal

PATIENCE = 20  # Seconds, for all requests of one step.
CLOCK_SKEW = 60
USUAL_SCOPES = "openid email profile"
# Some providers send groups or a refresh token only for these scopes, and others refuse them.
IF_OFFERED = ("groups", "offline_access")

log = logging.getLogger("runtime")


class _Client(AsyncOAuth2Mixin[Any], AsyncOpenIDMixin, BaseApp[Any]):
    """Authlib's client, with no web framework."""

    client_cls = AsyncOAuth2Client


class Provider:
    """Keeps nothing of the provider's, so a new key counts at once and a withdrawn one never."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._tls: ssl.SSLContext = httpx2.create_ssl_context()

    async def address_for(self, attempt: Attempt, callback: str, *, afresh: bool) -> str:
        """Where the person signs in. With `afresh`, even if the provider still knows them."""
        async with self._client() as client:
            offered = client.server_metadata.get("scopes_supported", ())
            usual = " ".join([USUAL_SCOPES, *(each for each in IF_OFFERED if each in offered)])
            scopes = self._settings.oidc_scopes or usual
            found = await client.create_authorization_url(
                callback,
                scope=" ".join(dict.fromkeys(["openid", *scopes.split()])),
                state=attempt.state,
                nonce=attempt.nonce,
                code_verifier=attempt.verifier,
                **({"prompt": "login"} if afresh else {}),
            )
        return str(found["url"])

    async def claims_for(
        self, attempt: Attempt, callback: str, code: str, issuer: str | None
    ) -> tuple[Claims, str | None]:
        """What the provider says of the person, and the refresh token if it gives one.

        `issuer` is who the callback says it is from.
        """
        async with self._client() as client:
            if issuer not in (None, client.server_metadata["issuer"]):
                raise _refused("it is from another issuer")
            token = await client.fetch_access_token(
                callback, code=code, code_verifier=attempt.verifier
            )
            if (claims := await self._claims(client, token, attempt.nonce)) is None:
                raise _refused("it has no ID token")
            return claims, token.get("refresh_token")

    async def renew(self, refresh_token: str) -> tuple[Claims | None, str]:
        """What the provider now says of the person, if anything, and the next refresh token."""
        async with self._client() as client:
            token = await client.fetch_access_token(
                grant_type="refresh_token", refresh_token=refresh_token
            )
            claims = await self._claims(client, token, None)
            return claims, token.get("refresh_token") or refresh_token

    async def _claims(self, client: _Client, token: Claims, nonce: str | None) -> Claims | None:
        claims = await client.parse_id_token(token, nonce, leeway=CLOCK_SKEW)
        has_more = "userinfo_endpoint" in client.server_metadata
        if claims is None or not (has_more and lacks_something(claims, self._settings)):
            return claims
        more = await client.userinfo(token={**token, "userinfo": claims})
        return {**more, **claims}

    @asynccontextmanager
    async def _client(self) -> AsyncIterator[_Client]:
        settings = self._settings
        issuer = (settings.oidc_issuer or "").rstrip("/")
        client = _Client(
            FrameworkIntegration("oidc"),
            client_id=settings.oidc_client_id,
            client_secret=settings.oidc_client_secret,
            server_metadata_url=f"{issuer}/.well-known/openid-configuration",
            client_kwargs={"code_challenge_method": "S256", "verify": self._tls, "timeout": None},
        )
        try:
            async with asyncio.timeout(PATIENCE):
                metadata = await client.load_server_metadata()
                client.client_kwargs["token_endpoint_auth_method"] = self._proof(metadata)
                yield client
        except (AuthlibBaseError, JoseError) as error:
            raise _refused(error.description or error.error or repr(error)) from None
        except Refusal:
            raise
        except Exception as error:  # Authlib lets through whatever a malformed answer causes.
            log.warning("The OpenID provider %s gave no usable answer: %r", issuer, error)
            raise Refusal(
                502,
                f"The provider {issuer} cannot be reached, or gives no usable answer. Try again "
                "later. The server's log has the cause.",
            ) from None

    def _proof(self, metadata: Claims) -> str:
        """How we show the provider that we are the client."""
        if not self._settings.oidc_client_secret:
            return "none"
        ways = metadata.get("token_endpoint_auth_methods_supported") or ["client_secret_basic"]
        return "client_secret_basic" if "client_secret_basic" in ways else "client_secret_post"


def _refused(cause: str) -> Refusal:
    remedy = "Try again, or ask an admin to check the oidc settings."
    return Refusal(403, f"The provider's answer is refused: {cause.rstrip('.'):.300}. {remedy}")
