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


async def test_airflows_api_starts_a_run_later(site):
    body = {"dag_run_id": "later", "logical_date": None, "run_after": "2090-01-02T00:00:00Z"}
    answer = await site.http.post(f"{site.url}/airflow/api/v2/dags/daily/dagRuns", json=body)
    assert answer.json()["run_after"].startswith("2090-01-02")
    assert "until 2090-01-02" in (await site.get("/dags/daily/runs/later/why"))["reason"]


async def test_triggers_with_a_key_are_debounced_and_start_later(site):
    asked = {"key": "ann", "debounce": 600, "run_after": "2090-01-02T00:00:00Z"}
    first, last = [await site.post("/dags/daily/runs", conf={"n": n}, **asked) for n in (1, 2)]
    assert (last["run_id"], last["key"], last["conf"]) == (first["run_id"], "ann", {"n": 2})
    assert last["run_after"] == last["logical_date"] == asked["run_after"]
    assert (await site.get("/runs", key="ann"))["items"] == [last]
    for path, body in (("/dags/daily/runs", {}), ("/signals", {"name": "go"})):
        answer = await site.http.post(path, json=body | {"connection": "x"})
        assert (answer.status_code, "no field 'connection'" in answer.text) == (400, True)
