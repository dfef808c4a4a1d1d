"""A real OpenID provider on loopback, which `.ci/tools` installs."""

from pathlib import Path

import httpx

from tests.support import free_port, missing, require
from tests.support.services import Listener

PACKAGES = Path(__file__).parents[2] / ".tools" / "oidc"
SECRET = "client secret: 100% +/&="
ROLES = {"platform": "admin", "sales": {"sales": "operator"}, "everyone": {"sales": "viewer"}}
PEOPLE = {
    "ann": {"email": "ann@example.com", "email_verified": True, "groups": ["platform"]},
    "bob": {"email": "bob@example.com", "groups": ["everyone", "sales", "chess"]},
    "eve": {"email": "eve@example.com", "groups": ["<b>guests</b>"]},
}


class OpenIdProvider(Listener):
    """Its name is localhost, which to a browser is another site than 127.0.0.1."""

    def __init__(self):
        if not (PACKAGES / "node_modules" / "oidc-provider").exists():
            missing("oidc-provider")
        self.port = free_port()
        self.settings = {
            "oidc_issuer": f"http://localhost:{self.port}",
            "oidc_client_id": "runtime",
            "oidc_client_secret": SECRET,
            "oidc_roles": ROLES,
        }
        script = Path(__file__).with_name("openid_provider.cjs")
        super().__init__(require("node"), script, PACKAGES, self.port)

    async def serve(self, url, proof="client_secret_basic", **changes):
        """From now on for the application at `url`, with those changes alone."""
        client = {
            "client_id": "runtime",
            "client_secret": SECRET,
            "redirect_uris": [f"{url}/sign-in/callback"],
            "token_endpoint_auth_method": proof,
            "grant_types": ["authorization_code", "refresh_token"],
        }
        given = {"client": client, "people": PEOPLE, "group_claims": ["groups"]} | changes
        await self._post("control", given)

    async def set_people(self, people):
        await self._post("people", people)

    async def _post(self, path, given):
        async with httpx.AsyncClient(trust_env=False, timeout=60) as http:
            answer = await http.post(f"http://127.0.0.1:{self.port}/{path}", json=given)
        answer.raise_for_status()
