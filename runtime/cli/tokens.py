"""`runtime tokens`: make, list and revoke what opens the API and the pages."""

from __future__ import annotations

from typing import Annotated

from cyclopts import App, Parameter

from runtime.cli import output
from runtime.cli.listing import FIRST_PAGE, Listing, Paging
from runtime.cli.options import Db, connected
from runtime.errors import InvalidInput
from runtime.operations.tokens import TokenView, local_address
from runtime.principal import Role
from runtime.stores.servers import local_server
from runtime.urls import is_http_url

app = App(
    name="tokens",
    help="""Make, list and revoke API tokens and sign-in links.

For example:
  runtime tokens create deploys --role operator
  runtime tokens link
""",
)

TOKENS: Listing[TokenView] = Listing(
    {
        "name": lambda token: token.name,
        "role": lambda token: token.role,
        "projects": lambda token: ", ".join(token.projects),
        "kind": lambda token: token.kind,
        "created": lambda token: token.created_at,
        "expires": lambda token: token.expires_at,
    },
    "There are no tokens. Make one with `runtime tokens create`.",
)

Rights = Annotated[
    Role, Parameter(help="A viewer reads, an operator also acts on runs, an admin does everything.")
]


@app.command
async def create(
    name: Annotated[str, Parameter(help="It is audited as token:NAME.")],
    *,
    role: Rights = "viewer",
    project: Annotated[
        list[str] | None,
        Parameter(help="Give it the role in this project alone. May be repeated.", negative=()),
    ] = None,
    days: Annotated[float | None, Parameter(help="When it expires; by default never.")] = None,
    db: Db = None,
) -> None:
    """Make a token and print it. It cannot be shown again.

    For example:
      runtime tokens create prometheus
      runtime tokens create deploys --role operator --days 90
      runtime tokens create sales-ci --role operator --project sales
    """
    async with connected(db, create=True) as client:
        output.say(await client.create_token(name, role, projects=project or (), days=days))


@app.command
async def link(
    *,
    url: Annotated[
        str | None, Parameter(help="By default base_url, or where the server here listens.")
    ] = None,
    role: Rights = "admin",
    db: Db = None,
) -> None:
    """Print a link that signs one browser in, within the next hour.

    For example:
      runtime tokens link
      runtime tokens link --url https://runtime.example.com --role viewer
    """
    if url is not None and not is_http_url(url):
        raise InvalidInput(f"--url {url!r} is not an address. Begin it with http:// or https://.")
    async with connected(db) as client:
        settings = client.settings
        known = url or settings.base_url or await local_server(client.session.db)
        address = known or local_address(settings.host, settings.port)
        output.say(await client.create_sign_in_link(address, role))


@app.command(name="list")
async def list_tokens(*, db: Db = None, paging: Paging = FIRST_PAGE) -> None:
    """List the tokens, unused sign-in links and browser sessions that are valid now."""
    async with connected(db) as client:
        await TOKENS.show_list(await client.list_tokens(), paging)


@app.command
async def revoke(name: str, *, db: Db = None) -> None:
    """End a token at once, with the browser sessions that were opened with it.

    For example:
      runtime tokens revoke deploys
      runtime tokens revoke "sign-in link"
    """
    async with connected(db) as client:
        await client.revoke_token(name)
    output.note(f"Revoked {name!r}.")
