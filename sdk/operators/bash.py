"""`BashOperator` and `@task.bash`: a shell command as a task."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, ClassVar

from runtime.sdk import templating
from runtime.sdk.exceptions import AirflowException
from runtime.sdk.masking import masked_repr
from runtime.sdk.model.context import Context, runtime_of
from runtime.sdk.model.operator import BaseOperator
from runtime.sdk.model.preparing import readable_field
from runtime.sdk.operators.child_process import Ended, RunsPrograms, inherited_environment
from runtime.sdk.operators.python import CallsFunction
from runtime.sdk.protocol import Rendered
from runtime.sdk.support.awaiting import is_pending, run_to_end

_SCRIPT_ENDINGS = (".sh", ".bash")


class RunsBash(RunsPrograms, BaseOperator):
    """The arguments that the operator and the sensor share."""

    template_fields: Collection[str] = ("bash_command", "env", "cwd")
    template_fields_renderers: ClassVar[dict[str, str]] = {"bash_command": "bash", "cwd": "path"}

    def __init__(
        self,
        *,
        bash_command: str,
        env: Mapping[str, Any] | None = None,
        append_env: bool = False,
        output_encoding: str = "utf-8",
        cwd: str | os.PathLike[str] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.bash_command = bash_command
        self.env = env
        self.append_env = append_env
        self.output_encoding = output_encoding
        self.cwd = cwd

    @property
    def _inherits(self) -> bool:
        return self.env is None or self.append_env

    def get_env(self, context: Context) -> dict[str, Any]:
        for name, value in (self.env or {}).items():
            if value is None:
                raise AirflowException(f"{name!r} in env is None. Give text, or leave it out.")
        inherited = inherited_environment() if self._inherits else {}
        exports = self.dag_semantics.exports_run_to_environment
        about_run = runtime_of(self, context).airflow_environment() if exports else {}
        return {**inherited, **(self.env or {}), **about_run}

    def run_command(self, context: Context) -> Ended:
        if not isinstance(self.bash_command, str):
            kind = type(self.bash_command).__name__
            raise TypeError(f"bash_command must be a string, not {kind}.")
        if self.cwd is not None and not os.path.isdir(self.cwd):
            raise AirflowException(f"The cwd {str(self.cwd)!r} is not a folder. Create it first.")
        bash = shutil.which("bash")
        if bash is None:
            raise AirflowException("There is no bash on the PATH. Install it where the task runs.")
        with tempfile.TemporaryDirectory(prefix="runtime-", ignore_cleanup_errors=True) as folder:
            # In a file, a command may be of any length, and `ps` does not show its secrets.
            script, empty = Path(folder, "command.sh"), Path(folder, "work")
            script.write_bytes(self.bash_command.encode("utf-8", "surrogateescape"))
            empty.mkdir()
            environment, cwd = self.get_env(context), self.cwd or empty
            link = self.dag_semantics.link_program
            # An `env` that replaces the environment stays just as it is, if it can.
            if link is None or not (self._inherits or "airflow" in self.bash_command):
                link = nullcontext
            with link(environment) as linked:
                return self.run_program([bash, str(script)], linked, cwd, self.output_encoding)


class BashOperator(RunsBash):
    """Runs a command, or the script that it names. The last line of output is the task's XCom."""

    template_ext: Sequence[str] = _SCRIPT_ENDINGS

    def __init__(
        self,
        *,
        skip_on_exit_code: int | Container[int] | None = 99,
        output_processor: Callable[[str], Any] = str,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.skip_on_exit_code = skip_on_exit_code
        self.output_processor = output_processor

    def execute(self, context: Context) -> Any:
        ended = self.run_command(context)
        ended.check("The command", self.skip_on_exit_code)
        return self.output_processor(ended.last_line)


class _BashFunction(CallsFunction, BashOperator):
    """What `@task.bash` makes: renders and runs the command that the function returns."""

    custom_operator_name = "@task.bash"
    template_fields: Collection[str] = (*CallsFunction.template_fields, "env", "cwd")
    template_ext: Sequence[str] = ()

    _unsafe_arguments: Sequence[str] = ()

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(bash_command="", **kwargs)

    def render_template(
        self, content: Any, context: Mapping[str, Any], jinja_env: object = None, **options: Any
    ) -> Any:
        if content is not self.env and content is not self.cwd:
            found = templating.unsafe_in_shell(content, context, dag=self.dag)
            self._unsafe_arguments = (*self._unsafe_arguments, *found)
        return super().render_template(content, context, jinja_env, **options)

    def execute(self, context: Context) -> Any:
        command = self.call(context)
        command = run_to_end(command) if is_pending(command) else command
        if not isinstance(command, str) or not command.strip():
            given = masked_repr(command)
            raise TypeError(f"A @task.bash function must return a command, not {given}.")
        self._refuse_pasted_text(command, context)
        self.bash_command = self._render_command(command, context)
        runtime_of(self, context).channel.tell(
            Rendered({"bash_command": readable_field(self.bash_command)})
        )
        return super().execute(context)

    def _refuse_pasted_text(self, command: str, context: Context) -> None:
        from runtime.sdk.templating.pasting import pastes_trigger_text

        arguments = list(templating.strings_in([self.op_args, self.op_kwargs], set()))
        unsafe = [*self._unsafe_arguments, *templating.trigger_text_in(arguments, context, "shell")]
        if pastes_trigger_text(
            command, self.python_callable, unsafe=unsafe, arguments=arguments, context=context
        ):
            raise templating.UnsafeTemplateError(
                "The function put text that came with the trigger, and is not a plain token, into "
                "the command without quotes that protect it. Wrap it in shlex.quote(), or pass it "
                'with env={"NAME": "{{ ... }}"} and write "$NAME". To run it on purpose, return '
                '"{{ ... | safe }}".'
            )

    def _render_command(self, command: str, context: Context) -> Any:
        if not templating.needs_rendering(command, _SCRIPT_ENDINGS, self.dag):
            return command
        from runtime.sdk.templating.returned import may_render

        if not may_render(command, self.python_callable, context, self.dag):
            return command
        return templating.render(
            command, context, dag=self.dag, template_ext=_SCRIPT_ENDINGS, language="shell"
        )
