"""Airflow's human-in-the-loop operators. A person answers with an approval or a signal."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import timedelta
from typing import Any

from runtime.airflow.unsupported import refusal
from runtime.sdk import BaseOperator, BranchMixIn, Context, ParamsDict, SkipMixin
from runtime.sdk.exceptions import AirflowException, AirflowFailException, ArgumentError
from runtime.sdk.model.operator import as_list
from runtime.sdk.support.awaiting import is_pending, run_to_end
from runtime.sdk.support.dates import to_pendulum, to_seconds
from runtime.triggers.signal import ApprovalTrigger, approval_signal

APPROVE, REJECT = "Approve", "Reject"


class HITLRejectException(AirflowException):
    """A person rejected a task that has `fail_on_reject`."""


class HITLTimeoutError(AirflowException):
    """Nobody answered in time, and the task has no `defaults`."""


class HITLOperator(BaseOperator):
    """Waits for `{"chosen_options": [...], "params_input": {...}}`, or for an approval.

    Approving chooses "Approve", or else the defaults or the only option.
    Rejecting chooses "Reject".
    """

    template_fields: Collection[str] = ("subject", "body")

    def __init__(
        self,
        *,
        subject: str,
        options: Sequence[str],
        body: str | None = None,
        defaults: str | Sequence[str] | None = None,
        multiple: bool = False,
        notifiers: Callable[..., Any] | Sequence[Callable[..., Any]] | None = None,
        assigned_users: object = None,
        response_timeout: timedelta | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if assigned_users:
            raise ArgumentError(refusal("assigned_users", "Any operator's token may answer."))
        self.subject, self.body = subject, body
        self.options, self.defaults, self.multiple = list(options), as_list(defaults), multiple
        self.notifiers = as_list(notifiers)
        self.response_timeout = response_timeout or self.execution_timeout
        if response_timeout is None:
            self.execution_timeout = None
        if not self.options or (self.defaults and not self._allows(self.defaults)):
            raise ArgumentError(f"The defaults {self.defaults} must be {self._expected()}.")

    def _allows(self, chosen: Sequence[object]) -> bool:
        is_counted = len(chosen) == 1 or (self.multiple and len(chosen) > 1)
        return is_counted and all(option in self.options for option in chosen)

    def _expected(self) -> str:
        return f"{'some' if self.multiple else 'one'} of the options {self.options}"

    def execute(self, context: Context) -> Any:
        runtime, span = context.session, self.response_timeout
        for notifier in self.notifiers:
            if is_pending(pending := notifier(context)):
                run_to_end(pending)
        name, run = approval_signal(self.task_id, runtime.workload.map_index), runtime.workload.run
        body = str(self.body or "")
        if self.options != [APPROVE, REJECT] or self.own_params:
            form = f'{{"chosen_options": [...], "params_input": {ParamsDict(self.own_params)}}}'
            body += f"\n\nTo choose {self._expected()}, send the signal {name} with {form}."
        question = runtime.masked(self.subject), runtime.masked(body.strip())
        until = None if span is None else runtime.channel.now() + to_seconds(span)
        trigger = ApprovalTrigger(name, run.dag_id, run.run_id, *question, until=until)
        self.defer(trigger=trigger, method_name="execute_complete")

    def execute_complete(self, context: Context, event: Any = None) -> Any:
        if event is None and not self.defaults:
            raise HITLTimeoutError(f"Nobody answered within {self.response_timeout}.")
        answer: Any = {"chosen_options": self.defaults} if event is None else event
        chosen = self._chosen(answer) if isinstance(answer, dict) else []
        if not self._allows(chosen):
            raise AirflowFailException(
                f"The answer {event!r:.200} does not choose {self._expected()}. Clear this task, "
                'and send {"chosen_options": [...]}.'
            )
        params, given = ParamsDict(self.own_params), answer.get("params_input") or {}
        if unknown := sorted(given.keys() - params.keys()):
            raise AirflowFailException(
                f"The answer gives {unknown}, which the task has no param for."
            )
        params.update(given)
        by = answer.get("by")
        return {
            "chosen_options": chosen,
            "params_input": params.validate(),
            "responded_at": to_pendulum(context.session.channel.now()),
            "responded_by_user": by and {"id": by, "name": by},
        }

    def _chosen(self, answer: Mapping[str, Any]) -> list[str]:
        if answer.get("approved") is False:
            return [REJECT]
        if answer.get("approved") is not True:
            return as_list(answer.get("chosen_options"))
        if APPROVE in self.options:
            return [APPROVE]
        return self.defaults or (self.options if len(self.options) == 1 else [])

    @staticmethod
    def generate_link_to_ui_from_context(*, context: Context, base_url: str | None = None) -> str:
        """The task's page, where it can be answered."""
        own = context.session.channel.base_url.rstrip("/")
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
