"""Operators that call a Python function, which may be `def` or `async def`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Container, Mapping, Sequence
from typing import Any, ClassVar

from runtime.sdk.exceptions import ArgumentError
from runtime.sdk.model.context import Context, current_context
from runtime.sdk.model.operator import BaseOperator
from runtime.sdk.model.sensor import BaseSensorOperator
from runtime.sdk.operators.branch import BranchMixIn, SkipMixin
from runtime.sdk.spec import LinkSpec
from runtime.sdk.support.awaiting import is_async_callable, is_pending, run_to_end
from runtime.sdk.support.calling import context_keywords, current_resources, parameters_of
from runtime.sdk.support.semantics import Semantics


class CallsFunction(BaseOperator):
    """The arguments of every operator that wraps a function."""

    template_fields: Collection[str] = ("templates_dict", "op_args", "op_kwargs")
    lacks: Collection[str] = ()
    """The parameters that a call of its `@task` left out, and that have no default."""

    def __init__(
        self,
        *,
        python_callable: Callable[..., Any],
        op_args: Sequence[Any] | None = None,
        op_kwargs: Mapping[str, Any] | None = None,
        templates_dict: Mapping[str, Any] | None = None,
        templates_exts: Sequence[str] | None = None,
        **kwargs: Any,
    ) -> None:
        if not callable(python_callable):
            raise ArgumentError(
                f"python_callable must be a function, not {python_callable!r}. "
                "Pass it without calling it."
            )
        super().__init__(**kwargs)
        self.python_callable = python_callable
        self.op_args: Any = op_args or ()
        self.op_kwargs: Any = op_kwargs or {}
        self.templates_dict = templates_dict
        if templates_exts:
            self.template_ext = tuple(templates_exts)

    def links(self) -> tuple[LinkSpec, ...]:
        function = self.python_callable
        if "durable" not in getattr(function, "__globals__", ()):
            return ()
        from runtime.sdk.durable.called import links_of

        return links_of(function, self.dag_id)

    def determine_kwargs(self, context: Mapping[str, Any]) -> dict[str, Any]:
        function = self.python_callable
        keywords = context_keywords(function, self.op_args, self._given(), context)
        if resources := current_resources.get():
            return keywords | _named(resources, function, len(self.op_args), keywords)
        return keywords

    @classmethod
    def takes_resources(cls, semantics: Semantics) -> bool:
        """Whether its function can be called in the embedding program's process."""
        calls_here = cls.determine_kwargs is CallsFunction.determine_kwargs
        return calls_here and semantics.async_tasks_on_loop

    def unfilled(self) -> dict[str, bool]:
        """The parameters that a resource could fill, each with whether one has to."""
        if not self.takes_resources(self.dag_semantics):
            return {}
        parameters = parameters_of(self.python_callable)
        count = len(self.op_args) if isinstance(self.op_args, list | tuple) else 0
        given = self.op_kwargs if isinstance(self.op_kwargs, dict) else ()
        return {
            name: name in self.lacks
            for name in parameters.keywords
            if not (name in given or name in self.dag.context_keys)
            and name not in parameters.positional[:count]
        }

    def _given(self) -> Mapping[str, Any]:
        given: Mapping[str, Any] = self.op_kwargs
        if given and not self.dag_semantics.refuse_unused_op_kwargs:
            parameters = parameters_of(self.python_callable)
            if not parameters.takes_any_keyword:
                return {name: given[name] for name in parameters.keywords if name in given}
        return given

    def call(self, context: Mapping[str, Any]) -> Any:
        """Call the function. If it is async, the result is still to be awaited."""
        return self.python_callable(*self.op_args, **self.determine_kwargs(context))


def _named(
    resources: Mapping[str, object], function: Callable[..., Any], count: int, given: Container[str]
) -> dict[str, object]:
    """Unlike the context, resources do not go to `**kwargs`."""
    parameters = parameters_of(function)
    names = (resources.keys() & parameters.keywords) - set(parameters.positional[:count])
    return {name: resources[name] for name in names if name not in given}


class PythonOperator(CallsFunction):
    """Calls `python_callable`. A parameter named after a key of the context gets its value."""

    answers: Mapping[str, tuple[Any, float]] = {}
    """What people have answered to this try's questions, and when."""
    _steps: ClassVar[tuple[str, ...]] = ("execute", "execute_callable")  # The outermost first.

    def __init__(self, *, show_return_value_in_logs: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.show_return_value_in_logs = show_return_value_in_logs

    @property
    def is_async(self) -> bool:
        if (plan := self.run_plan) is None:
            return self._is_async()
        if plan.is_async is None:
            plan.is_async = self._is_async()
        return plan.is_async

    def _is_async(self) -> bool:
        # A plain `execute` of a subclass expects ours to block, so it must be off the loop.
        for name in self._steps:
            if (step := getattr(type(self), name)) not in _OWN_STEPS:
                return is_async_callable(step)
        return is_async_callable(self.python_callable)

    def execute(self, context: Context) -> Any:
        if type(context) is Context:  # A unit test may pass a dict.
            context.arguments = self.op_kwargs
        result = self._result(context)
        if not is_pending(result):
            return self.conclude(result, context)
        if self.is_async:
            return self._conclude_later(result, context)
        return self.conclude(run_to_end(result), context)

    def _result(self, context: Context) -> Any:
        if type(self).execute_callable is PythonOperator.execute_callable:
            return self.call(context)
        # An override may call the function itself, with `op_kwargs` alone.
        self.op_kwargs = self.determine_kwargs(context)
        return self.execute_callable()

    def execute_callable(self) -> Any:
        """Call the function. A subclass overrides this to do something around the call."""
        return self._settled(self.call(current_context.get({})))

    def _settled(self, result: Any) -> Any:
        return run_to_end(result) if is_pending(result) and not self.is_async else result

    def execute_with_answer(
        self, context: Context, event: Any, key: str, earlier: Mapping[str, tuple[Any, float]]
    ) -> Any:
        """Run the function again from its start, after it deferred to ask a question."""
        self.answers = {**earlier, key: (event, context.runtime.channel.now())}
        return self.execute(context)

    async def _conclude_later(self, result: Awaitable[Any], context: Context) -> Any:
        return self.conclude(await result, context)

    def conclude(self, result: Any, context: Context) -> Any:
        """Act on what the function returned, and give the task's result."""
        if self.show_return_value_in_logs:
            self.log.info("The function returned %r", result)
        return result


class BranchPythonOperator(PythonOperator, BranchMixIn):
    """Follows the tasks or groups whose ids the function returns, and skips the others."""

    _steps = ("execute", "choose_branch", "execute_callable")

    def choose_branch(self, context: Context) -> Any:
        """What the function returns, unless a subclass chooses another way."""
        return self._settled(super()._result(context))

    def _result(self, context: Context) -> Any:
        return self.choose_branch(context)

    def conclude(self, result: Any, context: Context) -> Any:
        return self.do_branch(context, super().conclude(result, context))


_OWN_STEPS = (
    PythonOperator.execute,
    PythonOperator.execute_callable,
    BranchPythonOperator.choose_branch,
)


class ShortCircuitOperator(PythonOperator, SkipMixin):
    """If the function returns something false, skips everything below it but teardowns.

    With `ignore_downstream_trigger_rules=False` it skips only its direct downstreams.
    """

    def __init__(self, *, ignore_downstream_trigger_rules: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.ignore_downstream_trigger_rules = ignore_downstream_trigger_rules

    def conclude(self, result: Any, context: Context) -> Any:
        if not super().conclude(result, context):
            self.skip_below(context.get("ti"), everything=self.ignore_downstream_trigger_rules)
        return result


class FunctionSensor(CallsFunction, BaseSensorOperator):
    """What `@task.sensor` makes: each check is a call of the function."""

    @property
    def pokes_async(self) -> bool:
        return is_async_callable(self.python_callable)

    def poke(self, context: Context) -> Any:
        return self.call(context)
