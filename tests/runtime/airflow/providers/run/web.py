from airflow.providers.http.operators.http import HttpOperator
from airflow.providers.http.sensors.http import HttpSensor
from airflow.providers.slack.notifications.slack_webhook import send_slack_webhook_notification
from airflow.providers.slack.operators.slack_webhook import SlackWebhookOperator
from airflow.providers.smtp.operators.smtp import EmailOperator
from airflow.sdk import DAG

with DAG("web", default_args={"http_conn_id": "site", "poke_interval": 0.1}):
    for name, deferrable in (("plain", False), ("deferred", True)):
        HttpSensor(task_id=f"{name}_sensor", endpoint=f"late/{name}", deferrable=deferrable)
        HttpOperator(
            task_id=f"{name}_call",
            endpoint="echo",
            data="{{ ds }}",
            response_filter=lambda response: response.json()["got"],
            deferrable=deferrable,
        )
    SlackWebhookOperator(
        task_id="slack",
        slack_webhook_conn_id="chat",
        message="Loaded {{ ds }}",
        on_execute_callback=send_slack_webhook_notification(
            slack_webhook_conn_id="chat", text="Starting {{ ti.task_id }}"
        ),
    )
    EmailOperator(
        task_id="email",
        conn_id="mail",
        to="team@example.com",
        subject="Report for {{ ds }}",
        html_content="<b>Done</b>",
    )
