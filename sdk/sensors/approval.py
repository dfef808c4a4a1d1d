"""A step that waits for a person's decision."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from runtime.sdk.exceptions import AirflowFailException
from runtime.sdk.model.context import Context
from runtime.sdk.questions import APPROVE, Form, Users
from runtime.sdk.sensors.base import EventSensor
from runtime.triggers.signal import CHECKED_ANSWER, ApprovalTrigger, approval_signal


class ApprovalOperator(EventSensor):
    """Waits for `{"approved": bool, "by": str, "comment": str}`, and gives it as its result.

    A rejection skips the tasks directly below; with `ignore_downstream_trigger_rules`, all the
    tasks below; with `fail_on_reject`, it fails this one instead. Teardowns still run.

    With `assigned_users` or `assigned_groups`, only those may answer, and no signal can.
    """

    template_fields: Collection[str] = ("subject", "body")

    def __init__(
        self,
        *,
        subject: str,
        body: str | None = None,
        assigned_users: Users = None,
        assigned_groups: str | Sequence[str] | None = None,
        fail_on_reject: bool = False,
        ignore_downstream_trigger_rules: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.subject = subject
        self.body = body
        self.assigned_users, self.assigned_groups = assigned_users, assigned_groups
        Form.for_people(assigned_users, assigned_groups)
        self.fail_on_reject = fail_on_reject
        self.ignore_downstream_trigger_rules = ignore_downstream_trigger_rules

    def trigger(self, context: Context) -> ApprovalTrigger:
        form = Form.for_people(self.assigned_users, self.assigned_groups)
        name, run = signal_for(context, form), context.runtime.workload.run
        subject, body = map(context.runtime.masked, (self.subject, self.body or ""))
        return ApprovalTrigger(
            name, run.dag_id, run.run_id, subject, body, form=form.stored() or None
        )

    async def execute_complete(self, context: Context, event: Any = None) -> dict[str, Any]:
        if isinstance(event, dict) and "chosen_options" in event:  # The answer to a form.
            said = {name: event[name] for name in ("by", "comment") if name in event}
            event = {"approved": event["chosen_options"] == [APPROVE]} | said
        if not isinstance(event, dict) or not isinstance(event.get("approved"), bool):
            raise AirflowFailException(
                f'The answer {event!r:.200} is no decision. Send {{"approved": true}} or '
                '{"approved": false}, then clear this task.'
            )
        decision = {"by": "", "comment": ""} | event
        verdict = "Approved" if decision["approved"] else "Rejected"
        summary = f"{verdict} by {decision['by'] or 'someone'}. {decision['comment']}".strip()
        self.log.info("%s", summary)
        if not decision["approved"]:
            if self.fail_on_reject:
                raise AirflowFailException(summary)
            everything = self.ignore_downstream_trigger_rules
            below = self.get_flat_relatives() if everything else self.downstream_list
            context.runtime.skip += tuple(task.task_id for task in below if not task.is_teardown)
        return decision


def signal_for(context: Context, form: Form) -> str:
    """The name of the signal that answers a task's one question."""
    task = context["ti"]
    if form.answerers:
        return checked_signal(context, 0)
    return approval_signal(task.task_id, task.map_index)


def checked_signal(context: Context, asked_before: int) -> str:
    """Each question of each try has its own, so that no earlier answer is taken for its."""
    task = context["ti"]
    return f"{CHECKED_ANSWER}{task.task_id}:{task.map_index}:{task.try_number}:{asked_before}"
