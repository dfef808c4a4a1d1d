"""Keys, later starts and stored schedules through the API."""


async def test_a_schedule_is_set_listed_and_deleted(site):
    address, conf = "/schedules/digest%2F42", {"api_token": "very-secret"}
    made = await site.put(address, dag_id="daily", cron="0 8 1 1 *", key="42", conf=conf)
    assert (made["schedule_id"], made["conf"]) == ("digest/42", {"api_token": "***"})
    assert (await site.get("/schedules", key="42"))["items"] == [await site.get(address)] == [made]
    assert (await site.get("/schedules", key="43"))["items"] == []
    wrong = await site.http.put(address, json={"dag_id": "daily", "cron": "often"})
    assert (wrong.status_code, "not valid" in wrong.text) == (400, True)
    assert (await site.http.delete(address, params={"revision": "old"})).status_code == 412
    assert (await site.http.delete(address)).status_code == 204
    assert (await site.http.get(address)).status_code == 404
