"""Reads a DAG's `access_control`: roles, or Airflow's permissions, by group or project."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from runtime.principal import ROLES, Role
from runtime.sdk.exceptions import DagDefinitionError
from runtime.sdk.support.checks import no_effect

if TYPE_CHECKING:
    from runtime.sdk.model.dag import BaseDAG

RUNS = "DAG Runs"
OF_DAGS = {"can_read", "can_edit", "can_delete"}
_ACTIONS = {"DAGs": OF_DAGS, RUNS: {"can_read", "can_create", "can_delete", "menu_access"}}
_RENAMED = {"can_dag_read": "can_read", "can_dag_edit": "can_edit"}


def compile_access(dag: BaseDAG) -> dict[str, Role]:
    given = dag.access_control or {}
    if not isinstance(given, Mapping):
        raise _unusable(dag, given)
    roles = {name: _role(dag, name, rights) for name, rights in given.items()}
    return {name: role for name in sorted(roles) if (role := roles[name])}


def _role(dag: BaseDAG, name: object, rights: Any) -> Role | None:
    """As in Airflow, permissions on runs open nothing without one on the DAG."""
    if not (isinstance(name, str) and name and name.isprintable()):
        raise _unusable(dag, name)
    if isinstance(rights, str):
        for role in ROLES:
            if role == rights:
                return role
        raise _unusable(dag, rights)
    by_resource = rights if isinstance(rights, Mapping) else {"DAGs": rights}
    held = {resource: _actions(dag, resource, each) for resource, each in by_resource.items()}
    actions, on_runs = held.get("DAGs", set()), held.get(RUNS, _ACTIONS[RUNS])
    if "can_edit" in actions and "can_create" in on_runs:
        return "admin" if "can_delete" in actions & on_runs else "operator"
    return "viewer" if actions & {"can_read", "can_edit"} else None


def _actions(dag: BaseDAG, resource: str, given: Any) -> set[str]:
    if isinstance(given, str) or not isinstance(given, Collection):
        raise _unusable(dag, given)
    actions = {_RENAMED.get(str(action), str(action)) for action in given}
    for action in sorted(actions - _ACTIONS.get(resource, set())):
        problem = f"DAG {dag.dag_id!r} grants {action!r} on {resource!r}, which has no effect."
        no_effect(f"{problem} Use can_read, can_edit or can_delete.", dag.semantics, dag.location)
    return actions


def _unusable(dag: BaseDAG, part: object) -> DagDefinitionError:
    return DagDefinitionError(
        f"The access_control of DAG {dag.dag_id!r} holds {part!r:.80}. Give each group or project "
        f'one of {", ".join(ROLES)}, as in {{"finance": "viewer"}}, or a set of permissions.',
        dag.location,
    )
