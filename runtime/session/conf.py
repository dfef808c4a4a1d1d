"""Checks a conf against its DAG's params, and converts it as their annotations say."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from runtime.commands.conf import ConvertConf
from runtime.errors import InvalidInput, require_name, suggestion
from runtime.sdk import codec
from runtime.sdk.spec import DagSpec
from runtime.stores.queries.runs import find_run

if TYPE_CHECKING:
    from runtime.sdk.model.dag import BaseDAG
    from runtime.session.session import Session


async def encode_conf(
    session: Session, spec: DagSpec, conf: Mapping[str, Any] | None, run_id: str | None = None
) -> bytes:
    """The conf as a run stores it. With `run_id`, a repeat gives what that run has."""
    conf = {} if conf is None else conf
    if not isinstance(conf, Mapping) or not all(isinstance(key, str) for key in conf):
        raise InvalidInput(f"The conf {conf!r:.80} is not usable. Give names with values.")
    given = session.encode("conf", dict(conf))
    if not (spec.params or spec.task_params):
        return given
    refusal = _refusal(spec.dag_id)
    if spec.refuses_other_keys:
        _require_known(spec, conf, refusal)
    needs_code = any(param.needs_code for name, param in spec.params.items() if name in conf)
    if needs_code:
        _require_masked(spec, conf, refusal)
    converted = await _converted(session, spec, given) if needs_code else None
    require_conf(spec, conf, refusal, is_converted=converted is not None)
    if converted is None:
        return given
    earlier = (
        None
        if run_id is None
        else await find_run(session.db, spec.dag_id, require_name("run id", run_id))
    )
    if earlier and earlier.conf != converted:
        again = await _converted(session, spec, given) or converted
        if earlier.conf == given or _agree(*map(codec.readable, (earlier.conf, converted, again))):
            return earlier.conf
    return converted


def require_conf(
    spec: DagSpec, conf: Mapping[str, Any], refusal: str, *, is_converted: bool = False
) -> None:
    """`refusal` begins the message, which goes on with each param's fault.

    With `is_converted`, the DAG's code has judged by the annotations, so their schemas need not.
    """
    if spec.params or spec.task_params:
        from runtime.sdk.model.typed_params import by_schema
        from runtime.sdk.params import ParamValidationError, validate_conf

        given = {name: param for name, param in spec.task_params.items() if name in conf}
        params = spec.params | given
        try:
            validate_conf(*((params, conf) if is_converted else by_schema(params, conf)))
        except ParamValidationError as error:
            raise InvalidInput(f"{refusal} {error}", error.problems) from None


def convert(dag: BaseDAG, given: bytes) -> bytes:
    """By the DAG's own classes, whose validators no schema can stand for."""
    from runtime.sdk.model.typed_params import convert_conf
    from runtime.sdk.params import ParamValidationError

    try:
        return codec.encode(convert_conf(dag.params, decode_conf(given)))
    except ParamValidationError as error:
        raise InvalidInput(f"{_refusal(dag.dag_id)} {error}", error.problems) from None


def decode_conf(encoded: bytes) -> dict[str, Any]:
    """A value whose class this process lacks comes as plain data."""
    try:
        conf: dict[str, Any] = codec.decode(encoded)
    except codec.CodecError:
        conf = codec.readable(encoded)
        for item in codec.split(encoded):
            with suppress(codec.CodecError):
                conf.update([codec.decode(item)])
    return conf


async def _converted(session: Session, spec: DagSpec, given: bytes) -> bytes | None:
    """None if neither this process nor a leader that answers has the DAG's code."""
    if dag := session.own_code(spec):
        return convert(dag, given)
    try:
        answer = await session.ask_leader(ConvertConf(spec.dag_id, given))
    except TimeoutError:
        return None
    if answer and answer.refusal:
        raise InvalidInput(answer.refusal, answer.fields)
    return answer.conf if answer else None


def _refusal(dag_id: str) -> str:
    return f"DAG {dag_id!r} refuses this conf."


def _require_known(spec: DagSpec, conf: Mapping[str, Any], refusal: str) -> None:
    known = [*spec.params, *spec.task_params]
    remedy = f"It has {', '.join(map(repr, known)):.300}."
    problems = {
        key: f"There is no param {key!r:.80}. {suggestion(key, known, remedy)}"
        for key in [key for key in conf if key not in known][:10]
    }
    if problems:
        raise InvalidInput(" ".join([refusal, *problems.values()]), problems)


def _require_masked(spec: DagSpec, conf: Mapping[str, Any], refusal: str) -> None:
    from runtime.sdk.model.typed_params import unmasked_secret

    for name, param in spec.params.items():
        if secret := unmasked_secret(param.annotation, conf.get(name), name):
            problem = (
                f"{secret!r:.80} is a secret by its type, but a conf is masked by name, so every "
                "viewer would see it. Put `secret` in its name, or use a variable."
            )
            raise InvalidInput(f"{refusal} {problem}", {name: problem})


def _agree(stored: Any, once: Any, again: Any) -> bool:
    """What differs between two conversions of one conf, such as a default id, does not count."""
    if once == again:
        return bool(stored == once)
    if all(isinstance(each, dict) for each in (stored, once, again)):
        keys = once.keys()
        return stored.keys() == keys and all(_agree(stored[k], once[k], again.get(k)) for k in keys)
    if all(isinstance(each, list) for each in (stored, once, again)):
        return len(stored) == len(once) and all(map(_agree, stored, once, again))
    return True
