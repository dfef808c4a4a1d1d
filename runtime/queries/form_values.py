"""The values that a trigger form begins with, written as their params' annotations take them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from runtime.sdk.masking import MASK, mask_value
from runtime.sdk.spec import DagSpec
from runtime.session.session import Session


def as_inputs(
    session: Session,
    spec: DagSpec,
    shown: Mapping[str, Any],
    stored: Callable[[], Mapping[str, Any]] | None = None,
) -> dict[str, Any]:
    """`shown` are defaults, or the values that `stored` gives once the DAG's classes are loaded.

    One that JSON cannot give becomes a mask. Without the DAG's code, all stay as they are shown.
    """
    inputs = dict(shown)
    typed = [name for name, param in spec.params.items() if param.needs_code and name in shown]
    if not typed or (dag := session.own_code(spec)) is None:
        return inputs
    from runtime.sdk.model.typed_params import TypedParam

    values = stored() if stored else {}
    for name in typed:
        # An alias could take a secret from under the name that hides it.
        if isinstance(param := dag.params.get_param(name), TypedParam) and MASK not in str(
            shown[name]
        ):
            try:
                inputs[name] = mask_value(param.as_input(values.get(name, param.value)), name)
            except ValueError:
                inputs[name] = MASK
    return inputs
