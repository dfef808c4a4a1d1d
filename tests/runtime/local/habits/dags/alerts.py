from datetime import datetime

from airflow import DAG
from airflow.decorators import task
from airflow.providers.slack.hooks.slack_webhook import SlackWebhookHook
from airflow.providers.slack.notifications.slack_webhook import send_slack_webhook_notification
from airflow.providers.slack.operators.slack_webhook import SlackWebhookOperator


def classic(c):
    ti = c["task_instance"]
    SlackWebhookOperator(
        task_id="s",
        slack_webhook_conn_id="slack",
        message=f"classic {ti.dag_id}.{ti.task_id} {c['execution_date']} try {ti.try_number}/{ti.max_tries} dur={ti.duration} host={ti.hostname} {ti.log_url} {c.get('exception')!r} owner={c['dag'].owner}",
    ).execute(context=c)


def dagcb(c):
    failed = c["dag_run"].get_task_instances(state="failed")
    SlackWebhookHook(slack_webhook_conn_id="slack").send(
        text="dag " + ", ".join(f"{t.task_id} {t.log_url}" for t in failed)
    )


def dagcb2(c):
    tis = c["dag_run"].get_task_instances()
    SlackWebhookHook(slack_webhook_conn_id="slack").send(
        text="durations " + ", ".join(f"{t.task_id} {t.duration} {t.start_date}" for t in tis)
    )


with DAG(
    "alerts", schedule=None, start_date=datetime(2026, 1, 1), on_failure_callback=[dagcb, dagcb2]
):

    @task(
        on_failure_callback=[
            classic,
            send_slack_webhook_notification(
                slack_webhook_conn_id="slack",
                text="notifier {{ ti.task_id }} {{ exception }} {{ ti.log_url }}",
            ),
        ]
    )
    def boom():
        raise ValueError("no rows")

    boom()
