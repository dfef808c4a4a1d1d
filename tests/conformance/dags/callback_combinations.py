"""Callbacks from default_args and in lists, on mapped, skipped, blocked and timed-out tasks."""

import time
from datetime import timedelta

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, BaseNotifier, task
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException


def note(kind):
    def callback(context):
        ti, error = context["ti"], context.get("exception")
        seen = [ti.map_index, ti.try_number, error and type(error).__name__]
        ti.xcom_push(
            kind, [*seen, ti.state == kind, ti.xcom_pull(ti.task_id, map_indexes=ti.map_index)]
        )

    return callback


def broken(context):
    raise ValueError


class Note(BaseNotifier):
    template_fields = ("text",)

    def __init__(self, text):
        super().__init__()
        self.text = text

    def notify(self, context):
        context["ti"].xcom_push("notified", self.text)


@task
def act(how):
    if how == "skip":
        raise AirflowSkipException
    if how == "fail":
        raise AirflowFailException
    if how == "sleep":
        time.sleep(30)
    return how


defaults = {
    "on_execute_callback": [broken, note("running")],
    "on_success_callback": [broken, note("success"), Note("{{ ti.task_id }} on {{ ds }}")],
    "on_failure_callback": note("failed"),
    "on_skipped_callback": note("skipped"),
}
with DAG("callback_combinations", default_args=defaults):
    act.override(retries=1).expand(how=["ok", "skip", "fail"])
    act.override(task_id="fails")("fail") >> act.override(task_id="blocked")("ok")
    act.override(task_id="skips")("skip") >> act.override(task_id="skipped_too")("ok")
    act.override(task_id="slow", on_execute_callback=None, execution_timeout=timedelta(seconds=1))(
        "sleep"
    )
    act.override(task_id="silenced", on_success_callback=None)("ok")
    EmptyOperator(task_id="empty")
