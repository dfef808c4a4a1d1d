"""Builds, and keeps, the sandboxed Jinja environment for a DAG's settings."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import jinja2
from jinja2.nativetypes import NativeEnvironment
from jinja2.sandbox import SandboxedEnvironment
from jinja2.utils import missing

from runtime.sdk.masking import mask_and_cut
from runtime.sdk.support.checks import suggest
from runtime.sdk.templating import TemplateError
from runtime.sdk.templating.files import decode, path_of, search_folders
from runtime.sdk.templating.guarded import GuardedEnvironment
from runtime.sdk.templating.quoting import shell_words


class NativeSandbox(NativeEnvironment, SandboxedEnvironment):
    """Gives Python objects in place of text."""


class HelpfulUndefined(jinja2.StrictUndefined):
    """Offers the nearest key or attribute to one that is missing."""

    __slots__ = ()

    def __init__(
        self,
        hint: str | None = None,
        obj: Any = missing,
        name: str | None = None,
        exc: Any = jinja2.UndefinedError,
    ) -> None:
        def with_suggestion(message: str) -> Any:
            names = obj if isinstance(obj, Mapping) else dir(obj)
            known = [each for each in names if isinstance(each, str) and not each.startswith("_")]
            return exc(f"{message}.{suggest(str(name), known)}")

        make_error: Any = exc if obj is missing or hint else with_suggestion
        super().__init__(hint, obj, name, make_error)


class VersionLoader(jinja2.FileSystemLoader):
    """Gives the template files that the DAG's version has stored, and others from the disk."""

    def __init__(self, folders: tuple[str, ...], stored: Mapping[str, bytes]) -> None:
        super().__init__(folders)
        self._stored = stored

    def get_source(
        self, environment: jinja2.Environment, template: str
    ) -> tuple[str, str, Callable[[], bool]]:
        if template in self._stored:
            text = decode(template, self._stored[template])
            return text, os.path.join(self.searchpath[0], template), lambda: True
        if not (path := path_of(template, self.searchpath)):
            raise jinja2.TemplateNotFound(template)
        changed_at = os.path.getmtime(path)
        text = decode(template, Path(path).read_bytes())
        return text, path, lambda: os.path.isfile(path) and os.path.getmtime(path) == changed_at


def _date_filter(write: Callable[[Any], str]) -> Callable[[Any], str | None]:
    return lambda value: None if value is None else write(value)


_FILTERS = {
    "ds": _date_filter(lambda value: value.strftime("%Y-%m-%d")),
    "ds_nodash": _date_filter(lambda value: value.strftime("%Y%m%d")),
    "ts": _date_filter(lambda value: value.isoformat()),
    "ts_nodash": _date_filter(lambda value: value.strftime("%Y%m%dT%H%M%S")),
    "ts_nodash_with_tz": _date_filter(lambda value: value.strftime("%Y%m%dT%H%M%S%z")),
    "quote": shell_words,
}


@dataclass(frozen=True)
class _Settings:
    """DAGs with equal settings share an environment, and so its compiled templates."""

    kind: type[SandboxedEnvironment]
    folders: tuple[str, ...]
    undefined: Any
    identities: tuple[int, ...]
    mappings: tuple[Any, ...] = field(compare=False)  # Held, so that their ids stay theirs.


def environment_for(dag: Any, *, guarded: bool = False) -> SandboxedEnvironment:
    kind = NativeSandbox if dag.render_template_as_native_obj else SandboxedEnvironment
    given = (
        dag.user_defined_macros,
        dag.user_defined_filters,
        dag.jinja_environment_kwargs,
        dag.stored_templates,
    )
    mappings = tuple(mapping or None for mapping in given)
    return _build(
        _Settings(
            GuardedEnvironment if guarded else kind,
            search_folders(dag),
            dag.template_undefined,
            tuple(map(id, mappings)),
            mappings,
        )
    )


def refuse_another(environment: object, dag: Any) -> None:
    """Only the DAG's own environment is sandboxed, and has a twin that guards shell and SQL."""
    if environment is not environment_for(dag):
        raise TemplateError(
            "jinja_env can only be what get_template_env() gives. Set up Jinja with the DAG's "
            "user_defined_macros, user_defined_filters or jinja_environment_kwargs."
        )


def load(environment: jinja2.Environment, text: str, from_file: bool) -> jinja2.Template:
    """The compiled template. A file is compiled again when it has changed."""
    if not from_file:
        return _compile(environment, text)
    try:
        return environment.get_template(text)
    except jinja2.TemplateNotFound:
        raise TemplateError(_no_such_file(environment, text)) from None


def describe(text: str, from_file: bool, line: int | None) -> str:
    """Where in which template, for the start of an error message."""
    if from_file:
        return f"In the template file {text!r}" + (f", line {line}" if line else "")
    lines = text.splitlines() or [""]
    shown = lines[min(line or 1, len(lines)) - 1].strip()
    place = f"line {line} of the template," if line and len(lines) > 1 else "the template"
    return f"In {place} {mask_and_cut(shown, 200)!r}"


@lru_cache(maxsize=256)
def _build(settings: _Settings) -> SandboxedEnvironment:
    macros, filters, options, stored = (mapping or {} for mapping in settings.mappings)
    is_strict = settings.undefined in (None, jinja2.StrictUndefined)
    defaults = {
        "loader": VersionLoader(settings.folders, stored),
        "undefined": HelpfulUndefined if is_strict else settings.undefined,
        "extensions": ["jinja2.ext.do"],
    }
    if options.get("enable_async"):
        raise TemplateError("jinja_environment_kwargs cannot set enable_async. Remove it.")
    environment = settings.kind(**{**defaults, **options})
    environment.globals.update(macros)
    environment.filters.update(_FILTERS)
    if isinstance(environment, GuardedEnvironment):
        environment.install_guards(filters)
    else:
        environment.filters.update(filters)
    return environment


@lru_cache(maxsize=2048)
def _compile(environment: jinja2.Environment, text: str) -> jinja2.Template:
    return environment.from_string(text)


def _no_such_file(environment: jinja2.Environment, name: str) -> str:
    folders = getattr(environment.loader, "searchpath", [])
    parent = os.path.dirname(name)
    nearby = [
        os.path.join(parent, entry)
        for folder in folders
        if ".." not in parent and os.path.isdir(place := os.path.join(folder, parent.lstrip("/")))
        for entry in os.listdir(place)
    ]
    otherwise = (
        " Put it there or add its folder to template_searchpath. If the text is a command and not"
        " a file's name, end it with a space."
    )
    remedy = suggest(name, nearby, otherwise)
    return f"There is no template file {name!r} in {', '.join(folders)}.{remedy}"
