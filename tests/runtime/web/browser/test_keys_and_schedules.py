"""Keys, later starts and stored schedules on the pages."""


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
