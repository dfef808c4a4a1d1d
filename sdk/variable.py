"""`Variable`: named settings that are kept outside the DAG's code."""

from __future__ import annotations

import json
from typing import Any

from runtime.sdk import masking
from runtime.sdk.exceptions import AirflowNotFoundException
from runtime.sdk.protocol import Channel, GetVariable, SetVariable, current_channel, not_at_import
from runtime.sdk.support import outside
from runtime.sdk.support.environment import from_environment, outside_a_task
from runtime.sdk.support.semantics import NATIVE, Semantics


class VariableNotFound(AirflowNotFoundException, KeyError):
    """There is no such variable, and no default was given."""

    __str__ = Exception.__str__  # KeyError would put the sentence in quotes.


class Variable:
    """Works in a task and while a DAG file is imported. Each method has an async form."""

    @classmethod
    def get(cls, key: str, default: Any = ..., deserialize_json: bool = False) -> Any:
        channel = current_channel.get(None) or outside.channel()
        text = channel.ask_blocking(GetVariable(key)) if channel else _outside(key)
        return _value(key, text, default, deserialize_json)

    @classmethod
    async def aget(cls, key: str, default: Any = ..., deserialize_json: bool = False) -> Any:
        channel = current_channel.get(None) or outside.channel()
        text = await channel.ask(GetVariable(key)) if channel else _outside(key)
        return _value(key, text, default, deserialize_json)

    @classmethod
    def set(
        cls, key: str, value: Any, description: str | None = None, serialize_json: bool = False
    ) -> None:
        _channel(key).ask_blocking(_storing(key, value, description, serialize_json))

    @classmethod
    async def aset(
        cls, key: str, value: Any, description: str | None = None, serialize_json: bool = False
    ) -> None:
        await _channel(key).ask(_storing(key, value, description, serialize_json))

    @classmethod
    def delete(cls, key: str) -> None:
        _channel(key).ask_blocking(SetVariable(key, None))

    @classmethod
    async def adelete(cls, key: str) -> None:
        await _channel(key).ask(SetVariable(key, None))


def _channel(key: str) -> Channel:
    if channel := current_channel.get(None) or outside.channel():
        return channel
    raise RuntimeError(
        f"Variable {key!r} can be changed only from a task. Elsewhere, use `runtime variables`."
    )


def from_environment_variable(key: str, semantics: Semantics) -> str | None:
    return from_environment(f"VAR_{key.upper()}", semantics)


def _outside(key: str) -> str:
    text = from_environment_variable(key, NATIVE)
    if text is None:
        raise outside_a_task(f"Variable {key!r}", f"RUNTIME_VAR_{key.upper()}")
    return text


def _value(key: str, text: str | None, default: Any, deserialize_json: bool) -> Any:
    if text is None:
        if default is ...:
            raise VariableNotFound(
                f"There is no variable {key!r}. Add it with `runtime variables`, set "
                f"RUNTIME_VAR_{key.upper()}, or give a default.{not_at_import()}"
            )
        return default
    masking.add_variable(key, text)
    try:
        return json.loads(text) if deserialize_json else text
    except json.JSONDecodeError as error:
        error.add_note(f"The variable {key!r} must hold JSON to be read with deserialize_json.")
        raise


def _storing(key: str, value: Any, description: str | None, serialize_json: bool) -> SetVariable:
    text = json.dumps(value, indent=2) if serialize_json else str(value)
    masking.add_variable(key, text)
    return SetVariable(key, text, description)
