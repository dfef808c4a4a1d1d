"""The Jinja environment for shell, SQL and path fields. Every operation passes taint along."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from jinja2 import Undefined, nodes, pass_context
from jinja2.compiler import CodeGenerator, Frame
from jinja2.runtime import Context, LoopContext, Macro
from jinja2.sandbox import SandboxedEnvironment
from jinja2.utils import Cycler, Namespace, missing

from runtime.sdk.templating import TemplateError
from runtime.sdk.templating.quoting import Placeholder
from runtime.sdk.templating.taint import Tainted, current_guard, unwrap

# These only hold values and hand them back, so they are given a `Tainted` as it is.
_HOLDERS = (dict, list, tuple, set, Macro, LoopContext, Cycler, Namespace)
_JINJA_KEYWORDS = ("_loop_vars", "_block_vars")
_FINE_AFTER_QUOTE = frozenset({"default", "d", "string", "trim", "indent"})


def _apply(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call with the real values, and taint the result if any of them was tainted."""
    found: list[Tainted] = []
    real_args, real_kwargs = unwrap((args, kwargs), found)
    if not found:
        return function(*args, **kwargs)
    result = function(*real_args, **real_kwargs)
    return current_guard.get().taint(_anonymous(result), found[0].origin)


def _anonymous(result: Any) -> Any:
    """An undefined value knows the key that was missing, and some kinds print it."""
    if isinstance(result, Undefined):
        return type(result)(hint="a key or value that came with the trigger matched nothing")
    return result


def _passing_taint(name: str, function: Any) -> Callable[..., Any]:
    position = 1 if hasattr(function, "jinja_pass_arg") else 0

    @functools.wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        if name and name not in _FINE_AFTER_QUOTE and isinstance(args[position], Placeholder):
            raise TemplateError(f"quote must come after {name}, as the last filter.")
        return _apply(function, *args, **kwargs)

    return guarded


@pass_context  # Or Jinja would run it once, when it compiles a constant.
def _quote(context: Context, value: Any) -> str:
    return current_guard.get().quotes.defer(unwrap(value))


def _safe(value: Any) -> Any:
    return unwrap(value)


class _Context(Context):
    """Shows the guard each name that a template looks up."""

    def resolve_or_missing(self, key: str) -> Any:
        value = super().resolve_or_missing(key)
        if value is missing or key in self.vars:
            return value
        return current_guard.get().admit_name(key, value)


class _CodeGenerator(CodeGenerator):
    """Compiles `~` and `{{ }}` into calls that the guard can follow."""

    def visit_Output(self, node: nodes.Output, frame: Frame) -> None:
        if frame.buffer is None:  # Or it is a macro's or a block's, and may be changed afterwards.
            fixed = nodes.TemplateData | nodes.Const
            children = [
                child if isinstance(child, fixed) else nodes.Concat([child], lineno=child.lineno)
                for child in node.nodes
            ]
            node = nodes.Output(children, lineno=node.lineno)
            node.set_environment(self.environment)
        super().visit_Output(node, frame)

    def visit_Concat(self, node: nodes.Concat, frame: Frame) -> None:
        # Jinja allows no new kinds of node. Its parser never makes this one with a single part.
        self.write("environment.printed(" if len(node.nodes) == 1 else "environment.join(")
        for part in node.nodes:
            self.visit(part, frame)
            self.write(", ")
        self.write(")")


class GuardedEnvironment(SandboxedEnvironment):
    """A Jinja sandbox that follows the trigger's text through each operation."""

    context_class = _Context
    code_generator_class = _CodeGenerator
    intercepted_binops = frozenset({"+", "*", "%", "/"})

    def install_guards(self, user_filters: Mapping[str, Callable[..., Any]]) -> None:
        self.filters = {name: _passing_taint(name, f) for name, f in self.filters.items()}
        self.filters.update(quote=_quote, safe=_safe)
        self.filters.update({name: _passing_taint(name, f) for name, f in user_filters.items()})
        self.tests = {name: _passing_taint("", test) for name, test in self.tests.items()}

    def printed(self, value: Any) -> Any:
        return current_guard.get().printed(value) if isinstance(value, Tainted) else value

    def join(self, *parts: Any) -> Any:
        return _apply(lambda *real: "".join(map(str, real)), *parts)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        return _apply(self.binop_table[operator], left, right)

    def getattr(self, obj: Any, attribute: str) -> Any:
        return self._read(super().getattr, obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        return self._read(super().getitem, obj, argument)

    def _read(self, read: Callable[[Any, Any], Any], owner: Any, key: Any) -> Any:
        name = unwrap(key)
        real = owner.value if isinstance(owner, Tainted) else owner
        value = read(real, name) if name is key else _anonymous(read(real, name))
        guard = current_guard.get(None)
        if guard is None or isinstance(owner, _HOLDERS):  # No guard: Jinja is folding constants.
            return value
        if isinstance(owner, Tainted) and not owner.is_carrier:
            return guard.taint(value, owner.origin)
        return guard.admit_attribute(real, name, value)

    def call(self, context: Context, obj: Any, /, *args: Any, **kwargs: Any) -> Any:
        own = {name: kwargs.pop(name) for name in _JINJA_KEYWORDS if name in kwargs}
        call = functools.partial(super().call, context, **own)
        is_holder = any(obj is kind for kind in _HOLDERS)
        if is_holder or isinstance(getattr(obj, "__self__", obj), _HOLDERS):
            return call(obj, *args, **kwargs)
        if isinstance(obj, Tainted) and obj.is_carrier:
            obj = obj.value
        return current_guard.get().admit(_apply(call, obj, *args, **kwargs))
