"""Who is asking, which roles they have, and so which DAGs are theirs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, get_args

from msgspec import Struct

from runtime.errors import InvalidInput, NotAllowed, require_name

Role = Literal["viewer", "operator", "admin"]
ROLES: tuple[Role, ...] = get_args(Role)
"""Each may do all that the ones before it may."""

TOKEN_MARK = "token:"
LINK_NAME = "sign-in link"

_RANKS: dict[str | None, int] = {None: -1} | {role: rank for rank, role in enumerate(ROLES)}


def covers(held: Role | None, needed: Role) -> bool:
    return _RANKS[held] >= _RANKS[needed]


def highest(*roles: Role | None) -> Role | None:
    return max(roles, key=_RANKS.__getitem__, default=None)


class Scope(Struct, frozen=True):
    """The DAGs on which someone has a role. Equal scopes hold the same DAGs, so it keys a cache."""

    projects: frozenset[str] | None = None  # None: every DAG.
    grants: frozenset[str] = frozenset()  # A DAG of another project is in it with one of these.

    @property
    def is_everything(self) -> bool:
        return self.projects is None

    def has_project(self, project: str | None) -> bool:
        return self.projects is None or project in self.projects

    def has(self, project: str | None, grants: str | None) -> bool:
        """Whether it holds a DAG whose row has these two columns."""
        if self.has_project(project):
            return True
        return grants is not None and not self.grants.isdisjoint(grants.split("\n"))


EVERY_DAG = Scope()


def grants_column(access: Mapping[str, Role]) -> str | None:
    """What a DAG grants to groups and projects, with a line for each role that a grant covers."""
    lines = [
        _grant(role, name) for name, held in access.items() for role in ROLES if covers(held, role)
    ]
    return "\n".join(["", *sorted(lines), ""]) if lines else None


def _grant(role: Role, holder: str) -> str:
    return f"{role} {holder}"


class Principal(Struct, frozen=True):
    """A person or a program. `role` holds for everything, and `projects` has a role for each.

    `groups` count where a DAG's `access_control` or an approval names them.
    """

    name: str
    role: Role | None = None
    projects: Mapping[str, Role] = {}
    groups: tuple[str, ...] = ()
    is_token: bool = False

    def __post_init__(self) -> None:
        require_name("name", self.name)
        if not isinstance(self.projects, Mapping) or isinstance(self.groups, str):
            raise InvalidInput(
                'Give projects as a role for each, such as {"sales": "viewer"}, '
                "and groups as a list of names."
            )
        for role in (self.role or "viewer", *self.projects.values()):
            if role not in ROLES:
                raise InvalidInput(f"There is no role {role!r:.80}. Use one of {', '.join(ROLES)}.")
        for project in self.projects:
            require_name("project", project)
        for group in self.groups:
            require_name("group", group)

    @property
    def actor(self) -> str:
        """Who they are in approvals, notes and the audit trail. An admin chooses a token's name,
        so it is marked, and passes for no person or task."""
        return TOKEN_MARK + self.name if self.is_token else self.name

    def role_in(self, project: str | None) -> Role | None:
        """What belongs to no project takes the role for everything."""
        return highest(self.role, None if project is None else self.projects.get(project))

    def role_on(self, project: str, grants: str | None) -> Role | None:
        """Their role on a DAG whose row has these two columns."""
        if grants is None:
            return self.role_in(project)
        return highest(*(role for role in ROLES if self.scope(role).has(project, grants)))

    def scope(self, role: Role = "viewer") -> Scope:
        """A DAG's grant to a project gives nobody more than they have in that project."""
        if covers(self.role, role):
            return EVERY_DAG
        projects = frozenset(name for name, held in self.projects.items() if covers(held, role))
        return Scope(projects, frozenset(_grant(role, name) for name in (*projects, *self.groups)))

    def require(self, role: Role, project: str | None = None) -> None:
        """Refuse unless they have the role in the project or, with none, for everything."""
        if not covers(held := self.role_in(project), role):
            where = f" in the project {project!r}" if project else ""
            raise self.refusal(role, held, where or (" for all projects" if self.projects else ""))

    def require_somewhere(self, role: Role) -> None:
        """A member of a group passes, as only the DAGs know what they grant to it."""
        held = highest(self.role, *self.projects.values())
        if not (covers(held, role) or self.groups):
            raise self.refusal(role, held)

    def refusal(self, needed: Role, held: Role | None, where: str = "") -> NotAllowed:
        has = f"{self.name!r} has {held or 'none'}"
        return NotAllowed(f"This needs the role {needed}{where}, and {has}.")
