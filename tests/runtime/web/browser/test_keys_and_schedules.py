"""Keys, later starts and stored schedules on the pages."""

from playwright.async_api import expect


async def open_run_options(page):
    await page.get_by_text("Run options").wait_for()  # The form opens once it has the params.
    if not await page.get_by_label("Start at").is_visible():
        await page.get_by_text("Run options").click()


async def test_a_run_with_a_key_that_starts_later_says_so_and_is_found_by_its_key(visit):
    page = visit.page
    await visit.rt.trigger("orders")
    await visit.sign_in("dags/orders")
    await visit.press("Trigger")
    await open_run_options(page)
    await page.get_by_label("Key", exact=True).fill("<b>ann</b>")
    await page.get_by_label("Start at").fill("2090-01-02T12:00")
    await visit.confirm("Trigger")
    await visit.sees("Why it waits: It waits until 2090-01-0")
    await page.get_by_role("link", name="Details").click()
    await page.get_by_role("link", name="<b>ann</b>").click()
    await visit.sees("due in")
    await expect(page.locator("tbody tr")).to_have_count(1)


async def test_a_debounced_trigger_joins_the_run_of_its_key(visit):
    page = visit.page
    first = await visit.rt.trigger("orders", key="ann", debounce=3600)
    await visit.sign_in("dags/orders")
    await visit.press("Trigger")
    await open_run_options(page)
    await page.get_by_label("Key", exact=True).fill("ann")
    await page.get_by_label("Debounce").fill("7200.5")
    await visit.confirm("Trigger")
    await visit.sees("or longer if its key is triggered again")
    [run] = await visit.rt.list_runs(key="ann")
    assert run.run_id == first.run_id
    assert (run.run_after - run.created_at).total_seconds() > 7200


async def test_a_schedule_is_added_edited_and_deleted(visit):
    page, rt = visit.page, visit.rt
    await visit.sign_in("schedules")
    await visit.press("Add schedule")
    typed = {"Id": "orders/42", "DAG": "orders", "Cron expression": "0 8 1 1 *", "Key": "42"}
    for label, text in typed.items():
        await page.locator("dialog").get_by_label(label, exact=True).fill(text)
    await visit.confirm("Save")
    await visit.press("Edit orders/42")
    await page.get_by_label("Time zone").fill("Europe/Berlin")
    await visit.confirm("Save")
    [stored] = await rt.list_schedules()
    assert (stored.cron, stored.timezone, stored.key) == ("0 8 1 1 *", "Europe/Berlin", "42")
    await rt.pause("orders")
    await visit.sees("It makes no runs while its DAG is paused.")
    await visit.press("Delete orders/42")
    await visit.confirm("Delete")
    await visit.sees("No stored schedules")
