"""Forms send what was typed, and act only on what they showed."""

from datetime import timedelta

import pytest
from playwright.async_api import expect

from runtime.airflow.hitl import HITLOperator
from runtime.sdk import DAG, EmptyOperator, Param, SignalSensor, dag
from tests.runtime.web.browser.support import World
from tests.runtime.web.support import PATIENCE


class Forms(World):
    def dags(self):
        params = {
            "ratio": 1.5,
            "max_tokens": 256,
            "note": None,
            "limits": {"low": 1.0},
            "name": Param("Ann", type="string", pattern="^[A-Z]", title="Customer"),
        }
        with DAG("typed", params=params) as typed:
            EmptyOperator(task_id="only", params={"rows": Param(5, type="integer", multipleOf=5)})
        with DAG("asks") as asks:
            HITLOperator(
                task_id="choose",
                subject="What about the files of try {{ ti.try_number }}?",
                body="There are **120** of them.",
                options=["delete", "archive"],
                defaults="delete",
                params={"days": Param(7, type="integer", title="Days to keep")},
            )
            SignalSensor(task_id="paid", name="paid")

        @dag
        def either(rows: int | list[int], within: timedelta = timedelta(hours=1)):
            EmptyOperator(task_id="only")

        return [typed, asks, either()]


@pytest.fixture
def world():
    return Forms()


async def lose_the_answer(route):
    await route.fetch()
    await route.fulfill(status=504)


async def test_an_event_is_recorded_once_though_its_answer_is_lost(visit):
    await visit.sign_in("assets?uri=orders")
    await visit.page.route("**/asset-events", lose_the_answer, times=1)
    for count in (1, 2):
        await visit.press("Record an event")
        if count == 1:
            await visit.press("Record", "dialog")
            await visit.sees("answered 504", "dialog")
        await visit.confirm("Record")
        assert len(await visit.rt.list_asset_events("orders")) == count
    assert "504" in visit.problems.pop()


async def test_a_trigger_sends_what_was_typed_and_starts_one_run(visit):
    page, rt = visit.page, visit.rt
    await visit.sign_in("dags/typed")
    await visit.press("Trigger")
    typed = {"ratio": "2.0", "max_tokens": "512", "note": "call me", "limits": '{"low": 3.0}'}
    for label, text in (typed | {"Customer": "bob", "rows": "7"}).items():
        await page.get_by_label(label).fill(text)
    await visit.press("Trigger", "dialog")
    await expect(page.locator(".field:has([aria-invalid]) label")).to_have_text(
        ["Customer", "rows"]
    )

    await page.route("**/runs", lose_the_answer, times=1)
    await page.get_by_label("Customer").fill("Bob")
    await page.get_by_label("rows").fill("5")
    await visit.press("Trigger", "dialog")
    await visit.sees("answered 504", "dialog")
    await visit.confirm("Trigger")
    [run] = await rt.list_runs()
    wanted = {"ratio": 2.0, "max_tokens": 512, "note": "call me", "limits": {"low": 3.0}}
    assert repr(run.conf) == repr(wanted | {"name": "Bob"})

    ended = await rt.get_run("typed", run.run_id)
    await ended.wait(PATIENCE)
    await visit.press("Clear run")
    await visit.sees("Success", "dialog")
    await rt.mark("typed", run.run_id, "only", "failed")
    await visit.press("Clear", "dialog")
    await visit.sees("Failed", "dialog .preview")
    await visit.confirm("Clear")

    await visit.press("Trigger again")
    await expect(page.get_by_label("ratio")).to_have_value("2.0")
    await page.get_by_text("Run options").click()
    await page.get_by_label("Run id").fill(run.run_id)
    await page.get_by_label("More conf").fill('{"ratio": 5}')
    await visit.press("Trigger", "dialog")
    await visit.sees("Also given in a field above: ratio.", "dialog")
    await page.get_by_label("More conf").clear()
    await visit.press("Trigger", "dialog")
    await visit.sees("already has a run", "dialog")
    for status in (400, 409, 412, 504):
        visit.forgive(status)


async def test_an_annotated_conf_is_given_and_given_again(visit):
    await visit.sign_in("dags/either")
    await visit.press("Trigger")
    await visit.page.get_by_label("rows").fill("[1, 2]")
    await visit.page.get_by_label("within").fill("PT2H")
    await visit.confirm("Trigger")
    await visit.press("Trigger again")
    await visit.confirm("Trigger")
    runs = [await visit.rt.get_run("either", each.run_id) for each in await visit.rt.list_runs()]
    assert [run.conf for run in runs] == [{"rows": [1, 2], "within": timedelta(hours=2)}] * 2


async def test_a_changed_question_is_shown_and_a_wrong_signal_is_replaced(visit):
    page, rt = visit.page, visit.rt
    run = await rt.trigger("asks", run_id="r")
    await visit.sign_in("waiting")
    await visit.press("Answer…")
    await rt.clear("asks", "r", "choose")
    await visit.sees("try 2")
    await visit.press("Send the answer", "dialog")
    await visit.sees("files of try 2", "dialog[open]")
    await visit.sees("Nothing was done", "dialog[open]")
    await page.get_by_label("archive").check()
    await page.get_by_label("Days to keep").fill("30")
    await visit.confirm("Send the answer")

    await visit.press("Send signal")
    await page.get_by_label("Payload").fill("1")
    await visit.confirm("Send")
    await visit.sees("woke 1 task", "#toasts")
    await run.wait(PATIENCE)
    answer = await run.xcom("choose")
    assert (answer["chosen_options"], answer["params_input"]) == (["archive"], {"days": 30})
    await visit.press("Signals sent")
    await visit.press("Replace")
    await page.get_by_label("Payload").fill("2.0")
    await visit.confirm("Replace")
    await visit.sees("no task waits for it", "#toasts")
    assert repr((await rt.list_signals("paid"))[0].payload) == "2.0"
    visit.forgive(412)


async def test_an_edit_keeps_both_what_was_typed_and_what_someone_else_changed(visit):
    page, rt = visit.page, visit.rt
    await rt.set_connection("db", "postgres://etl:hunter-two@old/dw?sslmode=require")
    await visit.sign_in("connections")
    await visit.press("Edit db")
    await page.get_by_label("Description").fill("Two\nlines")
    await page.get_by_label("Extra", exact=True).fill('{"timeout": 2.0}')
    await rt.update_connection("db", host="new")
    await visit.press("Save", "dialog")
    await visit.sees("Someone changed this.", "dialog[open]")
    await expect(page.get_by_label("Host")).to_have_value("new")
    await visit.confirm("Save")
    stored = await rt.get_connection("db")
    assert (stored.host, stored.password, stored.description) == ("new", "hunter-two", "Two\nlines")
    assert stored.extra == '{"sslmode":"require","timeout":2.0}'

    await rt.set_variable("DB_PASS", "very-private")
    await visit.follow("Variables", ".menu")
    await visit.press("Edit DB_PASS")
    await page.get_by_label("Secret", exact=True).check()
    await visit.confirm("Save")
    await visit.sees("***")
    await visit.press("Edit DB_PASS")
    await page.get_by_label("Description").fill("Ours")
    await visit.confirm("Save")
    [stored] = await rt.list_variables()
    assert (stored.value, stored.description, stored.is_secret) == ("very-private", "Ours", True)
    visit.forgive(412)
