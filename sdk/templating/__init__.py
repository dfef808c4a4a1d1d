"""Finds the templates inside a task's fields, and renders them. Jinja is imported only then."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, Literal

from runtime.sdk.exceptions import AirflowException
from runtime.sdk.support.checks import SCALARS

Language = Literal["shell", "sql", "path", "url"]

_OPENERS = {"variable_start_string": "{{", "block_start_string": "{%", "comment_start_string": "{#"}
_LINE_PREFIXES = ("line_statement_prefix", "line_comment_prefix")


class TemplateError(AirflowException):
    """A template cannot be rendered."""


class UnsafeTemplateError(TemplateError):
    """Rendering would let text that came with a trigger become shell, SQL or path syntax."""


def needs_rendering(value: Any, template_ext: Sequence[str] = (), dag: Any = None) -> bool:
    """Whether rendering could change any string in the value. Give `dag` for its settings."""
    return any(_is_template(text, template_ext, dag) for text in strings_in(value, set()))


def render(
    value: Any,
    context: Mapping[str, Any],
    *,
    dag: Any,
    template_ext: Sequence[str] = (),
    language: Language | None = None,
    is_whole: bool = True,
) -> Any:
    """The value with its templates rendered and its references resolved. It is not changed.

    Unless it `is_whole`, it is part of a command, and its own quotes protect nothing.
    """

    def render_text(text: str) -> Any:
        if not _is_template(text, template_ext, dag):
            return text
        from runtime.sdk.templating.rendering import render_template

        return render_template(
            text, is_file(text, template_ext), context, dag, language, is_whole=is_whole
        )

    return _rebuild(value, render_text, lambda reference: reference.resolve(context), set())


def unsafe_in_shell(value: Any, context: Mapping[str, Any], *, dag: Any) -> list[str]:
    """What the templates in the value give, for those that a shell field would refuse."""
    found: list[str] = []
    for text in strings_in(value, set()):
        try:
            render(text, context, dag=dag, language="shell", is_whole=False)
        except UnsafeTemplateError:
            found += strings_in(render(text, context, dag=dag), set())
    return found


def trigger_text_in(value: Any, context: Mapping[str, Any], language: Language) -> dict[str, str]:
    """The strings in the value that are the trigger's and not plain tokens, with their origins."""
    from runtime.sdk.templating.taint import Guard

    guard = Guard(context, language)
    return {text: origin for text in strings_in(value, set()) if (origin := guard.origin_of(text))}


def refuse_trigger_text(value: Any, context: Mapping[str, Any], language: Language) -> None:
    """Refuse a whole command, statement or path that is, word for word, text from the trigger."""
    from runtime.sdk.templating.taint import refusal

    for origin in trigger_text_in(value, context, language).values():
        raise refusal(origin, language)


def check(
    value: Any, *, dag: Any, template_ext: Sequence[str] = (), known_names: Collection[str]
) -> None:
    """Raise `DagDefinitionError` for bad syntax, or an unknown name, filter, task or file."""
    for text in strings_in(value, set()):
        if (from_file := is_file(text, template_ext)) or _has_syntax(text, dag):
            from runtime.sdk.templating.checking import check_template

            check_template(text, from_file, dag, known_names)


def accessors(name: str) -> Any:
    """The context's `var`, `conn` or `macros`."""
    from runtime.sdk.templating import lookups, macros

    return {"var": lookups.VARIABLES, "conn": lookups.CONNECTIONS, "macros": macros}[name]


def is_file(text: str, template_ext: Sequence[str]) -> bool:
    return any(text[-len(ending) :].lower() == ending.lower() for ending in template_ext)


def _has_syntax(text: str, dag: Any) -> bool:
    options = getattr(dag, "jinja_environment_kwargs", None)
    if not options:
        return "{" in text and any(opener in text for opener in _OPENERS.values())
    openers = [options.get(name, default) for name, default in _OPENERS.items()]
    return any(mark and mark in text for mark in (*openers, *map(options.get, _LINE_PREFIXES)))


def _is_template(text: str, template_ext: Sequence[str], dag: Any) -> bool:
    if _has_syntax(text, dag) or is_file(text, template_ext):
        return True
    if dag is None:
        return False
    is_altered = text.endswith("\n") or "\r" in text
    return bool(
        dag.render_template_as_native_obj or (is_altered and dag.semantics.renders_plain_text)
    )


def _is_reference(value: Any) -> bool:
    return getattr(type(value), "is_resolvable", False) is True


def _parts(value: Any) -> list[tuple[Any, Any]]:
    """Where templates may be inside a value: by key, by position or by attribute."""
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, list | tuple | set | frozenset):
        return list(enumerate(value))
    if isinstance(value, type) or _is_reference(value):
        return []
    fields = getattr(type(value), "template_fields", None)
    fields = getattr(value, "__dict__", {}).get("template_fields", fields)
    if isinstance(fields, property):
        fields = value.template_fields
    names = (fields,) if isinstance(fields, str) else fields or ()
    try:
        return [(name, getattr(value, name)) for name in names]
    except AttributeError as error:
        raise TemplateError(f"template_fields names a field that is not set: {error}.") from None


def strings_in(value: Any, seen: set[int]) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif type(value) not in SCALARS and id(value) not in seen:
        seen.add(id(value))
        for _, part in _parts(value):
            yield from strings_in(part, seen)


def _rebuild(
    value: Any, on_text: Callable[[str], Any], on_reference: Callable[[Any], Any], path: set[int]
) -> Any:
    if isinstance(value, str):
        return on_text(value)
    if type(value) in SCALARS or id(value) in path:
        return value
    if _is_reference(value):
        return on_reference(value)
    path.add(id(value))
    parts = _parts(value)
    rebuilt = [(key, _rebuild(part, on_text, on_reference, path)) for key, part in parts]
    path.remove(id(value))
    changed = [new for new, old in zip(rebuilt, parts, strict=True) if new[1] is not old[1]]
    if not changed:
        return value
    if isinstance(value, tuple | set | frozenset):
        return getattr(value, "_make", type(value))(part for _, part in rebuilt)
    # The original belongs to the DAG, which other runs share.
    fresh = copy.copy(value)
    for key, part in changed:
        if isinstance(fresh, dict | list):
            fresh[key] = part
        else:
            _set_field(fresh, key, part)
    return fresh


def _set_field(record: Any, name: str, value: Any) -> None:
    try:
        setattr(record, name, value)
    except AttributeError:  # It is frozen, but this copy is ours.
        object.__setattr__(record, name, value)
