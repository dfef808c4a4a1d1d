"""Operators that call a function in another Python: an existing one, or a new environment.

The function's source travels alone, so it must import what it uses. Its arguments and result
cross through a private folder; they are stored, like any XCom, only by the value codec.
"""

from __future__ import annotations

import ast
import fcntl
import hashlib
import importlib
import inspect
import json
import os
import shutil
import site
import sys
import tempfile
from collections.abc import Callable, Collection, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import quote

from runtime.sdk.connection import Connection
from runtime.sdk.exceptions import AirflowException, ArgumentError
from runtime.sdk.masking import add_secret
from runtime.sdk.model.operator import as_list
from runtime.sdk.operators.child_process import TASK_VARIABLE, RunsPrograms, inherited_environment
from runtime.sdk.operators.python import BranchPythonOperator, PythonOperator
from runtime.sdk.support.calling import context_keywords, parameters_of
from runtime.sdk.support.checks import no_effect
from runtime.sdk.support.dates import to_standard
from runtime.sdk.templating import render
from runtime.syntax import parse_python

_SCRIPT = Path(__file__).with_name("foreign_call.py")
_SERIALIZERS = ("pickle", "cloudpickle", "dill")
_PORTABLE_KEYS = (
    *("run_id", "params", "templates_dict", "task_instance_key_str"),
    *("logical_date", "data_interval_start", "data_interval_end", "execution_date"),
    *("ds", "ds_nodash", "ts", "ts_nodash", "ts_nodash_with_tz"),
    *("prev_ds", "next_ds", "prev_ds_nodash", "next_ds_nodash"),
    *("prev_logical_date", "next_logical_date", "prev_start_date_success"),
    *("prev_end_date_success", "prev_data_interval_start_success"),
    "prev_data_interval_end_success",
)


class _ForeignPython(RunsPrograms, PythonOperator):
    """Calls the task's function in another interpreter, passing values through files."""

    def __init__(
        self,
        *,
        serializer: str | None = None,
        string_args: Sequence[str] | None = None,
        skip_on_exit_code: int | Container[int] | None = None,
        env_vars: Mapping[str, str] | None = None,
        inherit_env: bool = True,
        expect_airflow: bool = False,
        expect_pendulum: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if serializer not in (None, *_SERIALIZERS):
            raise ArgumentError(f"serializer must be one of {_SERIALIZERS}, not {serializer!r}.")
        if expect_airflow:
            no_effect(
                "expect_airflow has no effect: only plain data is passed on.", self.dag_semantics
            )
        self.serializer = serializer or "pickle"
        self.string_args = [string_args] if isinstance(string_args, str) else string_args
        self.skip_on_exit_code = skip_on_exit_code
        self.env_vars = env_vars
        self.inherit_env = inherit_env
        self.expect_pendulum = expect_pendulum
        # Now, since the file may be edited before the task runs.
        self._definition = {} if self.is_replaced else definition_of(self.python_callable)

    @property
    def is_async(self) -> bool:
        return False

    def interpreter(self, folder: Path) -> str:
        """The Python to run. `folder` is removed afterwards."""
        raise NotImplementedError

    def determine_kwargs(self, context: Mapping[str, Any]) -> dict[str, Any]:
        function, given = self.python_callable, self._given()
        parameters = parameters_of(function)
        wanted = _PORTABLE_KEYS if parameters.takes_any_keyword else parameters.keywords
        portable = {n: context[n] for n in wanted if n in _PORTABLE_KEYS and n in context}
        keywords = context_keywords(function, self.op_args, given, portable)
        for name in set(parameters.keywords) - set(parameters.positional[: len(self.op_args)]):
            if name in context and name not in keywords:
                raise AirflowException(
                    f"The context's {name!r} cannot be passed to another Python. "
                    "Pass what the function needs from it as a templated argument."
                )
        return keywords

    def call(self, context: Mapping[str, Any]) -> Any:
        if self.is_replaced:
            return super().call(context)
        serializer = importlib.import_module(self.serializer)
        with tempfile.TemporaryDirectory(prefix="runtime-", ignore_cleanup_errors=True) as name:
            folder = Path(name)
            self._write_call(folder, serializer, self.determine_kwargs(context))
            # A copy, or the modules beside the script would hide the function's imports.
            script = shutil.copy(_SCRIPT, folder)
            command = [self.interpreter(folder), "-u", str(script), name]
            ended = self.run_program(command, self._environment())
            ended.check("The function's Python", self.skip_on_exit_code)
            if not (folder / "result").exists():  # It called sys.exit(0).
                return None
            try:
                return serializer.loads((folder / "result").read_bytes())
            except (ImportError, AttributeError) as error:
                raise AirflowException(
                    f"The function's result cannot be read here: {error}. Return plain data."
                ) from None

    def _environment(self) -> dict[str, str]:
        ours = inherited_environment()
        kept = {name: ours[name] for name in ours if self.inherit_env or name == TASK_VARIABLE}
        return {**kept, **(self.env_vars or {})}

    def _write_call(self, folder: Path, serializer: Any, keywords: dict[str, Any]) -> None:
        arguments = _portable((list(self.op_args), keywords), keeps_pendulum=True)
        plain = _portable(arguments, keeps_pendulum=False)
        (folder / "arguments").write_bytes(serializer.dumps(arguments, 4))
        (folder / "plain_arguments").write_bytes(serializer.dumps(plain, 4))
        request = self._definition | {
            "serializer": self.serializer,
            "string_args": [str(text) for text in self.string_args or ()],
            "needs_pendulum": self.expect_pendulum,
            "path": self.dag_semantics.child_path,
        }
        (folder / "request.json").write_text(json.dumps(request), encoding="utf-8")


class ExternalPythonOperator(_ForeignPython):
    """Calls the function in the interpreter at `python`."""

    template_fields: Collection[str] = (*PythonOperator.template_fields, "python")
    template_fields_renderers: ClassVar[dict[str, str]] = {"python": "path"}

    def __init__(self, *, python: str | os.PathLike[str], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.python = python

    def interpreter(self, folder: Path) -> str:
        return _find_program(os.fspath(self.python))


class PythonVirtualenvOperator(_ForeignPython):
    """Calls the function in a virtual environment that has `requirements` installed.

    The environment is made for each try, or once under `venv_cache_path`.
    """

    template_fields: Collection[str] = (
        *PythonOperator.template_fields,
        *("requirements", "index_urls", "index_urls_from_connection_ids", "venv_cache_path"),
    )
    template_fields_renderers: ClassVar[dict[str, str]] = {
        "venv_cache_path": "path",
        "index_urls": "url",
    }

    def __init__(
        self,
        *,
        requirements: str | Sequence[str] | None = None,
        python_version: str | None = None,
        system_site_packages: bool = True,
        pip_install_options: Sequence[str] | None = None,
        index_urls: str | Sequence[str] | None = None,
        index_urls_from_connection_ids: str | Sequence[str] | None = None,
        venv_cache_path: str | os.PathLike[str] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if python_version is not None and not isinstance(python_version, str):
            raise ArgumentError(f'python_version must be text, as "3.10", not {python_version!r}.')
        self.requirements = requirements
        self.python_version = python_version
        self.system_site_packages = system_site_packages
        self.pip_install_options = pip_install_options
        self.index_urls = index_urls
        self.index_urls_from_connection_ids = index_urls_from_connection_ids
        self.venv_cache_path = venv_cache_path

    def render_template_fields(self, context: Mapping[str, Any], jinja_env: object = None) -> None:
        # Only here does `.txt` name a template: an argument may well be the name of a data file.
        requirements, self.requirements = self.requirements, None
        super().render_template_fields(context, jinja_env)
        self.requirements = render(
            requirements, context, dag=self.dag, template_ext=(".txt",), language="path"
        )

    def interpreter(self, folder: Path) -> str:
        version = self.python_version
        base = _find_program(f"python{version}") if version else sys.executable
        requirements = self._requirements_text()
        if self.venv_cache_path is None:
            return self._create(folder / "venv", base, requirements, folder)
        ingredients = (base, sys.version, requirements, self.system_site_packages)
        digest = hashlib.sha256(repr((ingredients, self.pip_install_options)).encode()).hexdigest()
        venv = Path(self.venv_cache_path, f"venv-{digest[:16]}").absolute()
        with _locked(venv.with_suffix(".lock")):
            if not (venv / "complete").exists():
                self._create(venv, base, requirements, folder)
                (venv / "complete").touch()
        return str(venv / "bin" / "python")

    def _requirements_text(self) -> str:
        lines = as_list(self.requirements) + [self.serializer] * (self.serializer != "pickle")
        if not lines:
            return ""
        urls = [*as_list(self.index_urls)]
        urls += map(_index_url, as_list(self.index_urls_from_connection_ids))
        add_secret(urls, "index_urls")
        if self.index_urls is not None and not urls:
            lines.append("--no-index")
        # In the file, where `ps` does not show their passwords.
        lines += [f"--{'extra-' if n else ''}index-url {url}" for n, url in enumerate(urls)]
        return "\n".join(lines)

    def _create(self, venv: Path, base: str, requirements: str, folder: Path) -> str:
        environment = {**inherited_environment(), **(self.env_vars or {})}
        shutil.rmtree(venv, ignore_errors=True)  # A try that was killed may have left half of one.
        install = []
        if requirements:
            (folder / "requirements.txt").write_text(requirements, encoding="utf-8")
            install = [*(self.pip_install_options or ()), "-r", str(folder / "requirements.txt")]
        return make_virtualenv(
            venv,
            base,
            system_site_packages=self.system_site_packages,
            install=install,
            run=lambda command, purpose: self.run_program(command, environment).check(purpose),
        )


def make_virtualenv(
    venv: Path,
    base: str,
    *,
    system_site_packages: bool,
    install: Sequence[str],
    run: Callable[[list[str], str], object],
) -> str:
    """Returns its Python. `install` is pip's arguments, and `run` takes a command and its aim."""
    python, uv = str(venv / "bin" / "python"), shutil.which("uv")
    options = ["--system-site-packages"] * system_site_packages
    options += ["--without-pip"] * bool(uv or not install)
    run([base, "-m", "venv", *options, str(venv)], "Making the virtual environment")
    if system_site_packages and base == sys.executable:
        # The option alone would skip our own virtual environment's packages.
        lines = (f"import site; site.addsitedir({path!a})\n" for path in site.getsitepackages())
        next(venv.glob("lib/*/site-packages")).joinpath("outer.pth").write_text("".join(lines))
    if install:
        pip = [uv, "pip", "install", "-p", python] if uv else [python, "-m", "pip", "install"]
        run([*pip, *install], "Installing the requirements")
    return python


class BranchExternalPythonOperator(ExternalPythonOperator, BranchPythonOperator):
    """Follows the tasks whose ids the function returns in another Python."""


class BranchPythonVirtualenvOperator(PythonVirtualenvOperator, BranchPythonOperator):
    """Follows the tasks whose ids the function returns in a virtual environment."""


def definition_of(function: Callable[..., Any]) -> dict[str, Any]:
    """The function's source without its decorators, on the lines that it has in its file."""
    function = inspect.unwrap(function)
    if not inspect.isfunction(function) or function.__code__.co_name == "<lambda>":
        raise ArgumentError(f"Only a function made by def can run in another Python: {function!r}.")
    try:
        lines, first = inspect.getsourcelines(function)
    except OSError as error:
        raise ArgumentError(
            f"{function.__name__}() cannot run in another Python: {error}. Define it in a file."
        ) from None
    opening = "if True:\n" if lines[0][0].isspace() else "\n"
    tree = parse_python(opening + "".join(lines))
    node = next(n for n in ast.walk(tree) if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef))
    skipped = node.lineno - 2
    padding = (opening + "\n" * (first + skipped - 2)) if first + skipped > 1 else ""
    source = padding + "".join(lines[skipped:])
    return {"source": source, "name": node.name, "file": function.__code__.co_filename}


def _portable(value: Any, keeps_pendulum: bool) -> Any:
    """Without our lazy sequences and, for a Python that lacks it, without pendulum's dates."""
    kind = list if getattr(type(value), "is_lazy_sequence", False) else type(value)
    if kind is list or kind is tuple:
        return kind(_portable(item, keeps_pendulum) for item in value)
    if kind is dict:
        return {key: _portable(item, keeps_pendulum) for key, item in value.items()}
    return to_standard(value) if isinstance(value, datetime) and not keeps_pendulum else value


def _find_program(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise AirflowException(f"There is no Python at {name!r}. Install it where the task runs.")


def _index_url(conn_id: str) -> str:
    connection = Connection.get(conn_id)
    scheme, _, place = (connection.host or "").rpartition("://")
    parts = (quote(part, safe="") for part in (connection.login, connection.password) if part)
    credentials = ":".join(parts)
    return f"{scheme or 'https'}://{credentials}{'@' if credentials else ''}{place}"


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
