"""A step that waits for a person's decision."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from runtime.sdk.exceptions import AirflowFailException
from runtime.sdk.model.context import Context
from runtime.sdk.sensors.base import EventSensor
from runtime.triggers.signal import ApprovalTrigger, approval_signal


class ApprovalOperator(EventSensor):
    """Waits for `{"approved": bool, "by": str, "comment": str}`, and gives it as its result.

    A rejection skips the tasks directly below; with `ignore_downstream_trigger_rules`, all the
    tasks below; with `fail_on_reject`, it fails this one instead. Teardowns still run.
    """

    template_fields: Collection[str] = ("subject", "body")

    def __init__(
        self,
        *,
        subject: str,
        body: str | None = None,
        fail_on_reject: bool = False,
        ignore_downstream_trigger_rules: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.subject = subject
        self.body = body
        self.fail_on_reject = fail_on_reject
        self.ignore_downstream_trigger_rules = ignore_downstream_trigger_rules

    def trigger(self, context: Context) -> ApprovalTrigger:
        workload = context.session.workload
        name, run = approval_signal(self.task_id, workload.map_index), workload.run
        subject, body = map(context.session.masked, (self.subject, self.body or ""))
        return ApprovalTrigger(name, run.dag_id, run.run_id, subject, body)

    async def execute_complete(self, context: Context, event: Any = None) -> dict[str, Any]:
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
            context.session.skip += tuple(task.task_id for task in below if not task.is_teardown)
        return decision
