"""Turns a provider's claims about a person into their name, groups and roles."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from runtime.errors import InvalidInput, require_name
from runtime.principal import LINK_NAME, TOKEN_MARK, Principal, Role, highest
from runtime.settings import Settings
from runtime.web.responses import Refusal

Claims = Mapping[str, Any]

GROUPS_NAMED = 10


def lacks_something(claims: Claims, settings: Settings) -> bool:
    """Whether to ask for the user info, which is the only place where some providers say these."""
    wanted = settings.oidc_name_claim or "email", *settings.oidc_groups_claim.split()
    return any(_claim(claims, path) is None for path in wanted)


def person_from(claims: Claims, settings: Settings) -> Principal:
    """Refuses one who is in none of the groups that the settings name."""
    name, paths = _name(claims, settings.oidc_name_claim), settings.oidc_groups_claim.split()
    groups = list(dict.fromkeys(group for path in paths for group in _names(_claim(claims, path))))
    if person := with_roles(name, groups, settings):
        return person
    if groups:
        more = f" and {len(groups) - GROUPS_NAMED:,} more" if len(groups) > GROUPS_NAMED else ""
        cause = f"none of your groups has a role here: {', '.join(groups[:GROUPS_NAMED])}{more}"
        remedy = "Ask an admin to add you to one that has, or to name yours in oidc_roles."
    elif claims.get("hasgroups") or _claim(claims, "_claim_names.groups"):
        cause = "you are in too many groups for the provider to send them"
        remedy = "Ask an admin to have it send only those that are assigned to this application."
    else:
        cause = f"the provider names no group of yours in the claim {' or '.join(paths)}"
        remedy = "Ask an admin to add you to one, or to check oidc_groups_claim and oidc_scopes."
    raise Refusal(403, f"You are {name}, and {cause}. {remedy}")


def with_roles(name: str, groups: Sequence[str], settings: Settings) -> Principal | None:
    """Of several groups' roles, the highest counts. None if the settings name none of them."""
    granted = [settings.oidc_roles[group] for group in groups if group in settings.oidc_roles]
    projects: dict[str, Role] = {}
    for roles in (each for each in granted if isinstance(each, dict)):
        for project, role in roles.items():
            projects[project] = highest(role, projects.get(project)) or role
    everywhere = highest(*(each for each in granted if not isinstance(each, dict)))
    return Principal(name, everywhere, projects, tuple(groups)) if granted else None


def _name(claims: Claims, path: str | None) -> str:
    """Approvals go by it, so a name that a person chose must not pass for another's address,
    or for a token."""
    paths = [path] if path else ["email", "preferred_username", "sub"]
    if not path and _is_unverified(claims) and "@" in str(claims.get("preferred_username")):
        paths = ["sub"]
    for each in paths:
        name = _claim(claims, each)
        if isinstance(name, str) and _names(name) and not _is_reserved(name):
            return name
    raise Refusal(
        403,
        f"The provider gives no usable name for you in the claim {paths[0]}. An address counts "
        "only once it is verified. Verify it, or ask an admin to check oidc_name_claim.",
    )


def _is_reserved(name: str) -> bool:
    return name.lower().startswith(TOKEN_MARK) or name == LINK_NAME


def _claim(claims: Claims, path: str) -> Any:
    return None if path == "email" and _is_unverified(claims) else _find(claims, path)


def _is_unverified(claims: Claims) -> bool:
    return claims.get("email_verified") in (False, "false")  # Cognito sends it as text.


def _find(value: Any, path: str) -> Any:
    """A dot leads into an object. It may also be part of a name, such as a URL or a client id."""
    if not isinstance(value, Mapping):
        return None
    if path in value:
        return value[path]
    inner = (_find(value[key], path[len(key) + 1 :]) for key in value if path.startswith(f"{key}."))
    return next((found for found in inner if found is not None), None)


def _names(value: Any) -> list[str]:
    """Of a list, of an object's keys, or of a lone text, which is never split."""
    names = []
    for each in value if isinstance(value, list | dict) else [value]:
        with suppress(InvalidInput):
            names.append(require_name("name", str(each) if type(each) is int else each))
    return names
