"""Renders one template, and words its errors."""

from __future__ import annotations

import re
import traceback
from collections import ChainMap
from collections.abc import Iterator, Mapping
from typing import Any

import jinja2
from jinja2.nativetypes import native_concat
from markupsafe import Markup

from runtime.sdk.support.checks import suggest
from runtime.sdk.templating import Language, TemplateError
from runtime.sdk.templating.environment import NativeSandbox, describe, environment_for, load
from runtime.sdk.templating.taint import Guard, current_guard

_UNDEFINED_NAME = re.compile(r"'(\w+)' is undefined")


def render_template(
    text: str,
    from_file: bool,
    context: Mapping[str, Any],
    dag: Any,
    language: Language | None,
    *,
    is_whole: bool,
) -> Any:
    environment = environment_for(dag, guarded=language is not None)
    try:
        template = load(environment, text, from_file)
    except jinja2.TemplateSyntaxError as error:
        raise TemplateError(f"{describe(text, from_file, error.lineno)}: {error.message}") from None
    # Shared and not copied, so that the context computes only the keys that are read.
    names: Any = ChainMap(context, environment.globals)  # type: ignore[arg-type]
    pieces = template.root_render_func(template.new_context(names, shared=True))
    try:
        if language is not None:
            return _guarded(pieces, Guard(context, language, is_whole))
        return _native(pieces) if isinstance(environment, NativeSandbox) else "".join(pieces)
    except (jinja2.TemplateError, TemplateError) as error:
        kind = type(error) if isinstance(error, TemplateError) else TemplateError
        place = describe(text, from_file, _line(error, template))
        raise kind(f"{place}: {_explain(error, names)}") from None
    except Exception as error:
        error.add_note(describe(text, from_file, _line(error, template)))
        raise


def _guarded(pieces: Iterator[str], guard: Guard) -> str:
    token = current_guard.set(guard)
    try:
        return guard.quotes.assemble(pieces)
    finally:
        current_guard.reset(token)


def _native(pieces: Iterator[Any]) -> Any:
    value = native_concat(pieces)
    # Jinja hands back a lone undefined name as it is; making text of it raises if it is strict.
    return str(value) if isinstance(value, jinja2.Undefined | Markup) else value


def _line(error: Exception, template: jinja2.Template) -> int | None:
    lines = [
        line
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__jinja_template__") is template
    ]
    return template.get_corresponding_lineno(lines[-1]) if lines else None


def _explain(error: Exception, names: Mapping[str, Any]) -> str:
    if isinstance(error, jinja2.TemplateNotFound):
        return f"there is no template file {error.name!r} on the search path."
    if undefined := _UNDEFINED_NAME.fullmatch(str(error)):
        return f"{error}.{suggest(undefined[1], names)}"
    return str(error)
