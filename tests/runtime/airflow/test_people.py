"""Airflow's operators that ask people, and its ways to write to them."""

import asyncio

from aiosmtpd.smtp import SMTP

from runtime import Runtime
from tests.runtime.airflow.running import Mailbox, outcome, results, run_folder
from tests.runtime.loading.support import until, write

QUESTIONS = """
from datetime import timedelta
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.providers.standard.operators.hitl import *
from airflow.sdk import DAG, Param

with DAG("questions"):
    soon = {"subject": "Quick", "options": ["a", "b"], "response_timeout": timedelta(seconds=0.1)}
    HITLOperator(task_id="defaulted", defaults="b", **soon)
    HITLOperator(task_id="unanswered", **soon)
    HITLOperator(task_id="misanswered", subject="Pick", options=["a"])
    HITLEntryOperator(task_id="entry", subject="How many?", params={"n": Param(1, type="integer")})
    for name in ("approved", "rejected"):
        ApprovalOperator(task_id=name, subject="Go?") >> EmptyOperator(task_id=f"after_{name}")
    branch = HITLBranchOperator(
        task_id="branch", subject="Way?", options=["L", "right"], options_mapping={"L": "left"}
    )
    branch >> [EmptyOperator(task_id="left"), EmptyOperator(task_id="right")]
"""


async def test_people_answer_by_approval_or_signal_or_not_at_all(tmp_path, sqlite_db):
    answers = {
        "entry": {"chosen_options": ["OK"], "params_input": {"n": 4}},
        "branch": {"chosen_options": ["L"]},
        "misanswered": {"chosen_options": ["z"]},
    }
    async with Runtime(sqlite_db, dags=[write(tmp_path / "q.py", QUESTIONS)]) as runtime:
        await runtime.loaded()
        run = await runtime.trigger("questions")
        for task_id, answer in answers.items():
            await runtime.signal(
                f"approval:{task_id}", answer, dag_id="questions", run_id=run.run_id
            )

        async def are_asked():
            waiting = {task.task_id for task in await run.tasks() if task.state == "deferred"}
            return waiting >= {"approved", "rejected"}

        await until(are_asked)
        for task_id in ("approved", "rejected"):
            await runtime.decide("questions", run.run_id, task_id, task_id == "approved")
        ended = await outcome(run)
    tasks = ended["tasks"]
    assert {name: task["state"] for name, task in tasks.items() if task["state"] != "success"} == {
        "unanswered": "failed",
        "misanswered": "failed",
        "after_rejected": "skipped",
        "right": "skipped",
    }
    given = {name: task["xcom"].get("return_value") for name, task in tasks.items()}
    assert given["defaulted"]["chosen_options"] == ["b"]
    assert given["approved"]["chosen_options"] == ["Approve"]
    assert given["entry"]["params_input"] == {"n": 4}
    assert "HITLTimeoutError" in ended["logs"]["unanswered"]
    assert "one of the options ['a']" in ended["logs"]["misanswered"]


LETTER = """
from airflow import DAG
from airflow.operators.email_operator import EmailOperator

with DAG("letter", schedule_interval=None):
    EmailOperator(
        task_id="send",
        to="a@example.com; b@example.com",
        bcc=["hidden@example.com"],
        subject="Día {{ ds }}",
        html_content="<b>Done</b>",
        files=[__file__],
    )
"""


async def test_send_email_reaches_everyone_and_hides_bcc(tmp_path, monkeypatch):
    mailbox, loop = Mailbox(), asyncio.get_running_loop()
    server = await loop.create_server(lambda: SMTP(mailbox, hostname="test"), "127.0.0.1", 0)
    async with server:
        place = f"smtp://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        extra = "disable_tls=true&from_email=flows@example.com"
        monkeypatch.setenv("AIRFLOW_CONN_SMTP_DEFAULT", f"{place}/?{extra}")
        ended = await run_folder(write(tmp_path / "letter.py", LETTER), logical_date="2024-03-15")
    results(ended["letter"])
    ((recipients, message),) = mailbox
    assert sorted(recipients) == ["a@example.com", "b@example.com", "hidden@example.com"]
    assert (message["Subject"], message["Bcc"]) == ("Día 2024-03-15", None)
    assert message.get_body().get_content().strip() == "<b>Done</b>"
    assert [part.get_filename() for part in message.iter_attachments()] == ["letter.py"]
