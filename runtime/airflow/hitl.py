"""Airflow's human-in-the-loop operators. A person answers in the pages, or with a signal."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import timedelta
from typing import Any

from msgspec.structs import replace

from runtime.sdk import BaseOperator, BranchMixIn, Context, ParamsDict, PythonOperator, SkipMixin
from runtime.sdk.compile.public import public_param
from runtime.sdk.exceptions import AirflowException, AirflowFailException, ArgumentError
from runtime.sdk.model.context import get_current_context
from runtime.sdk.model.operator import as_list
from runtime.sdk.params import ParamValidationError, compile_params
from runtime.sdk.questions import APPROVE, REJECT, Form, Users
from runtime.sdk.sensors.approval import checked_signal, signal_for
from runtime.sdk.support.awaiting import is_pending, run_to_end
from runtime.sdk.support.dates import to_pendulum, to_seconds
from runtime.triggers.signal import ApprovalTrigger

Notifiers = Callable[..., Any] | Sequence[Callable[..., Any]] | None

log = logging.getLogger("airflow.task")


class HITLRejectException(AirflowException):
    """A person rejected a task that has `fail_on_reject`."""


class HITLTimeoutError(AirflowException):
    """Nobody answered in time, and the task has no `defaults`."""


class HITLOperator(BaseOperator):
    """Waits until a person chooses among `options` and fills in its `params`."""

    template_fields: Collection[str] = ("subject", "body")
    params_are_asked = True

    def __init__(
        self,
        *,
        subject: str,
        options: Sequence[str],
        body: str | None = None,
        defaults: str | Sequence[str] | None = None,
        multiple: bool = False,
        notifiers: Notifiers = None,
        assigned_users: Users = None,
        response_timeout: timedelta | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.subject, self.body = subject, body
        self.options, self.defaults, self.multiple = list(options), as_list(defaults), multiple
        self.notifiers, self.assigned_users = as_list(notifiers), assigned_users
        self.response_timeout = response_timeout or self.execution_timeout
        if response_timeout is None:
            self.execution_timeout = None
        _form(self.options, self.defaults, multiple, assigned_users)

    def _form(self) -> Form:
        choices = self.options, self.defaults, self.multiple
        return _form(*choices, self.assigned_users, self.own_params)

    def execute(self, context: Context) -> Any:
        form = self._form()
        signal = signal_for(context, form)
        _notify(context, self.notifiers)
        trigger = _trigger(context, signal, self.subject, self.body, form, self.response_timeout)
        self.defer(trigger=trigger, method_name="execute_complete")

    def execute_complete(self, context: Context, event: Any = None) -> Any:
        return _response(self._form(), self.own_params, event, context.runtime.channel.now())

    @staticmethod
    def generate_link_to_ui_from_context(*, context: Context, base_url: str | None = None) -> str:
        """The task's page, where it can be answered."""
        own = context.runtime.channel.base_url.rstrip("/")
        return (base_url or own).rstrip("/") + str(context["ti"].log_url).removeprefix(own)


class ApprovalOperator(HITLOperator, SkipMixin):
    """Asks a person to approve or to reject."""

    APPROVE, REJECT = APPROVE, REJECT

    def __init__(
        self,
        *,
        ignore_downstream_trigger_rules: bool = False,
        fail_on_reject: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(options=[APPROVE, REJECT], multiple=False, **kwargs)
        self.ignore_downstream_trigger_rules = ignore_downstream_trigger_rules
        self.fail_on_reject = fail_on_reject

    def execute_complete(self, context: Context, event: Any = None) -> Any:
        answer = super().execute_complete(context, event)
        if answer["chosen_options"] == [REJECT]:
            if self.fail_on_reject:
                raise HITLRejectException("The answer was to reject.")
            self.skip_below(context["ti"], everything=self.ignore_downstream_trigger_rules)
        return answer


class HITLBranchOperator(HITLOperator, BranchMixIn):
    """Each option is a task to follow, or is given one by `options_mapping`."""

    def __init__(self, *, options_mapping: Mapping[str, str] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.options_mapping = dict(options_mapping or {})
        if unknown := sorted(self.options_mapping.keys() - set(self.options)):
            raise ArgumentError(f"options_mapping has {unknown}, which are not among the options.")

    def execute_complete(self, context: Context, event: Any = None) -> Any:
        chosen = super().execute_complete(context, event)["chosen_options"]
        return self.do_branch(context, [self.options_mapping.get(one, one) for one in chosen])


class HITLEntryOperator(HITLOperator):
    """Asks only for the values of its `params`."""

    def __init__(self, **kwargs: Any) -> None:
        if "options" not in kwargs:
            kwargs = {"options": ["OK"], "defaults": ["OK"]} | kwargs
        super().__init__(**kwargs)


def request_input(
    *,
    subject: str,
    options: Sequence[str],
    body: str | None = None,
    defaults: str | Sequence[str] | None = None,
    multiple: bool = False,
    params: Mapping[str, Any] | None = None,
    notifiers: Notifiers = None,
    assigned_users: Users = None,
    timeout: timedelta | None = None,
    key: str | None = None,
) -> dict[str, Any]:
    """Ask from inside a task's function, which stops here and gives up its slot.

    With the answer, the function runs again from its start, and this call returns it. `key`, by
    default the subject, tells one try's questions apart.
    """
    context = get_current_context()
    task, key = context["task"], subject if key is None else key
    if not isinstance(task, PythonOperator):
        raise TypeError(
            f"request_input() cannot resume a {type(task).__name__}. Call it in a @task function."
        )
    form, answers = _form(options, defaults, multiple, assigned_users, params), task.answers
    if key in answers:
        return _response(form, params, *answers[key])
    _notify(context, notifiers)
    signal = checked_signal(context, len(answers))
    task.defer(
        trigger=_trigger(context, signal, subject, body, form, timeout),
        method_name="execute_with_answer",
        kwargs={"key": key, "earlier": dict(answers)},
    )


def _form(
    options: Sequence[str],
    defaults: str | Sequence[str] | None,
    multiple: bool,
    users: Users,
    params: Mapping[str, Any] | None = None,
) -> Form:
    if not options or not all(isinstance(option, str) for option in options):
        raise ArgumentError(f"The options are {options!r:.80}. Give a list of one or more texts.")
    form = replace(
        Form.for_people(users),
        options=tuple(options),
        defaults=tuple(as_list(defaults)),
        multiple=bool(multiple),
        params={name: public_param(name, each) for name, each in compile_params(params).items()},
    )
    if form.defaults and not form.allows(form.defaults):
        raise ArgumentError(f"The defaults {list(form.defaults)} must be {form.expected()}.")
    return form


def _notify(context: Context, notifiers: Notifiers) -> None:
    for notifier in as_list(notifiers):
        if is_pending(pending := notifier(context)):
            run_to_end(pending)


def _trigger(
    context: Context,
    signal: str,
    subject: str,
    body: str | None,
    form: Form,
    span: timedelta | None,
) -> ApprovalTrigger:
    runtime, run = context.runtime, context.runtime.workload.run
    return ApprovalTrigger(
        signal,
        run.dag_id,
        run.run_id,
        subject=runtime.masked(subject),
        body=runtime.masked(body or "").strip(),
        until=None if span is None else runtime.channel.now() + to_seconds(span),
        form=form.stored(),
    )


def _response(
    form: Form, params: Mapping[str, Any] | None, event: Any, at: float
) -> dict[str, Any]:
    """The answer as Airflow gives it. With no event, the time for it ran out."""
    if event is None and not form.defaults:
        raise HITLTimeoutError("Nobody answered in time, and there are no defaults.")
    answer: Any = {"chosen_options": form.defaults} if event is None else event
    if not isinstance(answer, dict) or not form.allows(chosen := _chosen(form, answer)):
        raise AirflowFailException(
            f"The answer {event!r:.200} does not choose {form.expected()}. "
            "Clear this task, and answer again."
        )
    values, given = ParamsDict(params), answer.get("params_input") or {}
    try:
        form.check_params(given)
        values.update(given)
    except ParamValidationError as error:
        raise AirflowFailException(f"The answer is refused. {error}") from None
    by = answer.get("by")
    who = "the defaults" if event is None else by or "someone"
    log.info("%s", f"Answered {', '.join(chosen)} by {who}. {answer.get('comment', '')}".strip())
    return {
        "chosen_options": chosen,
        "params_input": values.validate(),
        "responded_at": to_pendulum(at),
        "responded_by_user": by and {"id": by, "name": by},
    }


def _chosen(form: Form, answer: Mapping[str, Any]) -> list[str]:
    if isinstance(approved := answer.get("approved"), bool):
        return form.options_for(approved)
    return as_list(answer.get("chosen_options"))
