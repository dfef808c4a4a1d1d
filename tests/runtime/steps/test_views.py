"""What people see of a durable task, and do to it: steps, questions, children and its stream."""

import asyncio
import json

import pytest

from runtime import Changed, Client, Conflict, InvalidInput, NotFound, RunFailed, Runtime
from runtime.cli import main
from runtime.sdk import DAG, durable, mask_secret, masking, step, task
from runtime.testing import sandbox
from tests.runtime.web.support import PATIENCE, SETTINGS, open_site
from tests.support import eventually

TASK = "/dags/chat/runs/r/tasks/t"


def dag_of(body, dag_id="chat", **options):
    with DAG(dag_id) as dag:
        task(body, task_id="t", **options)()
    return dag


def chat(ran):
    @step(retries=1, retry_delay=0)
    async def look(name):
        ran.append(name)
        if ran == ["a"]:
            raise OSError("busy")
        return {"name": name, "password": "hunter22"}

    async def body():
        await look("a")
        await look("b")
        answers = []
        for city in ("from", "to"):
            await durable.emit(f"Where {city}?")
            answers.append(await durable.receive("city"))
        return answers

    return dag_of(body)


async def asked(run, prompt):
    async def is_asked():
        return [each for each in await run.list_questions("t") if each.prompt == prompt]

    return (await eventually(is_asked))[0]


async def test_steps_are_listed_in_order_masked_and_a_clear_keeps_some(db):
    async with open_site(db, [chat(ran := [])]) as site:
        run = await site.rt.trigger("chat", run_id="r")
        await asked(run, "Where from?")
        first = await site.get(f"{TASK}/steps", limit=3)
        steps = first["items"] + (await site.get(f"{TASK}/steps", after=first["next"]))["items"]
        assert [(s["name"], s["state"], s["tries"], s["result"]) for s in steps] == [
            ("look", "success", 2, {"name": "a", "password": "***"}),
            ("look", "success", 1, {"name": "b", "password": "***"}),
            ("emit", "success", 1, "Where from?"),
            ("city", "waiting", 1, None),
        ]
        assert steps[0]["started_at"] <= steps[0]["ended_at"]
        clear = {"run_id": "r", "task_ids": ["t"], "from_step": steps[1]["key"]}
        await site.post("/dags/chat/clear", **clear)
        await asked(run, "Where from?")
        assert ran == ["a", "a", "b", "b"]
        await run.cancel()
        await run.wait(PATIENCE)
        assert [each.state for each in await run.list_steps("t", kind="receive")] == ["cancelled"]
        assert await run.list_questions("t") == []


async def test_a_long_record_is_paged_whole_and_large_results_are_held_back():
    @step
    async def square(number):
        return number * number if number else "x" * 2**21

    async def body():
        await asyncio.gather(*map(square, range(250)))

    async with sandbox(dag_of(body)) as rt:
        run = await (await rt.trigger("chat")).wait()
        page = await run.list_steps("t", limit=60)
        results = [each.result for each in page]
        while page.next:
            page = await run.list_steps("t", limit=60, after=page.next)
            results += [each.result for each in page]
        assert results == ["(too large to list)", *(n * n for n in range(1, 250))]
        assert len((await run.list_steps("t", whole=True, limit=1))[0].result) == 2**21
        with pytest.raises(InvalidInput, match="page marker"):
            await run.list_steps("t", after="7")


async def test_a_result_that_is_declared_secret_afterwards_is_masked_elsewhere(db, monkeypatch):
    @step
    async def sign_in():
        return "HUSHsession"

    async def body():
        await durable.emit(session := await sign_in())
        mask_secret(session)

    async with Runtime(db, [dag_of(body)]) as rt:
        await (await rt.trigger("chat", run_id="r")).wait(PATIENCE)
    monkeypatch.setattr(masking, "known", masking.SecretSet())
    async with Client(db) as client:
        run = await client.get_run("chat", "r")
        assert [each.result for each in await run.list_steps("t")] == ["***", "***"]
        assert [each.value async for each in run.stream_events("t")] == ["***"]


async def test_of_several_answers_one_stands_and_none_reaches_the_next_question(db):
    async with open_site(db, [chat([])]) as site:
        run = await site.rt.trigger("chat", run_id="r")
        revision = (await asked(run, "Where from?")).revision
        assert (await site.until("/waiting", lambda page: any(w["signal"] for w in page["items"])))[
            "items"
        ][0]["receives"] == ["city"]
        cities = "Porto", "Faro", "Braga"
        answers = [run.answer("t", city, revision=revision) for city in cities]
        ends = await asyncio.gather(*answers, return_exceptions=True)
        [first] = [city for city, end in zip(cities, ends, strict=True) if end is None]
        assert sum(isinstance(end, Conflict | Changed) for end in ends) == 2
        await asked(run, "Where to?")
        late = await site.http.post(f"{TASK}/answer", json={"payload": "x", "revision": revision})
        assert late.status_code == 412
        await site.post(f"{TASK}/answer", payload="Lisbon")
        assert await (await run.wait(PATIENCE)).xcom("t") == [first, "Lisbon"]
        with pytest.raises(Conflict, match="not waiting"):
            await run.answer("t", "Rome")
        audit = await site.rt.list_audit()
        assert next(each.actor for each in audit if each.action == "answer") == "token:ada"


async def test_an_answer_that_another_instance_could_take_is_refused():
    with DAG("chat") as dag:

        @task
        async def t(number):
            return await durable.receive("ok")

        t.expand(number=[0, 1])
    async with sandbox(dag) as rt:
        run = await rt.trigger("chat")

        async def both_wait():
            return len(await rt.list_waiting()) == 2

        await eventually(both_wait)
        with pytest.raises(Conflict, match="2 calls of this run"):
            await run.answer("t", True, map_index=1)


async def test_children_appear_under_their_parent_and_in_lineage(db):
    async def parent():
        await durable.call("child", {"is_broken": False})
        await durable.call("child", conf={"is_broken": True})

    async def child(dag_run):
        assert not dag_run.conf["is_broken"], "out of stock"

    async with open_site(db, [dag_of(parent), dag_of(child, "child")]) as site:
        rt = site.rt
        run = await (await rt.trigger("chat", run_id="r")).wait(PATIENCE)
        page = await site.get("/dags/chat/runs/r/children", limit=1)
        good, [bad] = page["items"][0], await run.list_children("t", after=page["next"])
        assert (good["task_id"], good["run"]["state"], bad.run.state) == ("t", "success", "failed")
        assert good["run"]["parent"] == {
            "dag_id": "chat",
            "run_id": "r",
            "task_id": "t",
            "map_index": -1,
        }
        assert (await run.list_steps("t"))[1].child.run_id == bad.run.run_id
        [root] = (await rt.cause("chat", run_id="r")).roots
        assert (root.dag_id, root.run_id, root.task_id) == ("child", bad.run.run_id, "t")
        assert "child" in [node.id for node in (await rt.downstream("chat.t")).nodes]


def counting(gate, numbers=150):
    """Its first try fails half way, and then it waits at the gate."""

    async def body(ti):
        for number in range(numbers):
            await durable.emit(number)
            if number == numbers // 2:
                assert ti.try_number > 1
                await gate.wait()

    return dag_of(body, retries=1, retry_delay=0)


async def test_a_stream_is_in_order_and_once_across_a_retry_and_a_failover(db):
    gate = asyncio.Event()
    async with Runtime(db, [counting(gate)], **SETTINGS) as first:
        await eventually(lambda: first.is_leader)
        async with Runtime(db, [counting(gate)], **SETTINGS) as second, Client(db) as client:
            await first.trigger("chat", run_id="r")
            runs = [await each.get_run("chat", "r") for each in (second, client)]
            streams = [run.stream("t") for run in runs]
            for stream in streams:
                assert [await anext(stream) for _ in range(76)] == list(range(76))

            async def is_at_the_gate():
                return (await runs[0].task("t")).try_number == 2

            await eventually(is_at_the_gate)
            await first.stop()
            gate.set()
            for stream in streams:
                assert [value async for value in stream] == list(range(76, 150))
            assert [value async for value in runs[1].stream("t", after=148)] == [148, 149]
            assert second.observers == []
            with pytest.raises(NotFound):
                await anext(runs[1].stream("typo"))


async def test_a_stream_raises_after_its_last_value_if_its_task_fails(sqlite_db):
    async def body():
        await durable.emit("half")
        raise ValueError("the model is away")

    async with Runtime(sqlite_db, [dag_of(body)]) as rt:
        run = await rt.trigger("chat")
        for stream in (run.stream("t"), run.stream_events("t")):
            first = await anext(stream)
            assert getattr(first, "value", first) == "half"
            with pytest.raises(RunFailed, match="the model is away") as failure:
                await anext(stream)
            assert (failure.value.task_id, failure.value.error_type) == ("t", "ValueError")


async def test_idle_readers_share_one_reading_of_the_store(sqlite_db, monkeypatch):
    async with Runtime(sqlite_db, [chat([])]) as rt, Client(sqlite_db) as client:
        await asked(await rt.trigger("chat", run_id="r"), "Where from?")
        run = await client.get_run("chat", "r")
        streams = [run.stream("t", after=1) for _ in range(20)]
        queries, under_way, fetch = [], set(), client.session.db.fetch

        async def counted(sql, *args):
            queries.append(asyncio.current_task().get_name())
            under_way.add(call := object())
            try:
                return await fetch(sql, *args)
            finally:
                under_way.remove(call)

        monkeypatch.setattr(client.session.db, "fetch", counted)
        readers = [asyncio.create_task(anext(each), name="reader") for each in streams]
        await eventually(lambda: queries.count("runtime streams") >= 3 and not under_way)
        assert queries.count("reader") <= 8 * len(readers)
        settled, seen = queries.count("reader"), queries.count("runtime streams")
        await eventually(lambda: queries.count("runtime streams") > seen)
        assert queries.count("reader") == settled
        await run.answer("t", "Porto")
        assert await asyncio.gather(*readers) == ["Where to?"] * 20
        for each in streams:
            await each.aclose()


async def events(response):
    fields = {}
    async for line in response.aiter_lines():
        if name := line.partition(": ")[0].strip(":"):
            fields[name] = line.partition(": ")[2]
        elif fields:
            yield fields
            fields = {}


async def test_the_route_goes_on_from_the_last_event_id_and_ends(sqlite_db):
    async with open_site(sqlite_db, [chat([])]) as site:
        run, path = await site.rt.trigger("chat", run_id="r"), f"{TASK}/stream"
        async with site.http.stream("GET", path) as response:
            first = await anext(live := events(response))
            await asked(run, "Where from?")
            await run.answer("t", "Porto")
            await asked(run, "Where to?")
            await run.answer("t", "Faro")
            rest = [event async for event in live]
        assert [json.loads(event["data"]) for event in (first, *rest)] == [
            "Where from?",
            "Where to?",
            {"state": "success"},
        ]
        assert rest[-1]["event"] == "end"
        async with site.http.stream("GET", path, headers={"last-event-id": first["id"]}) as again:
            assert [event async for event in events(again)] == rest
        for last, status in [(rest[-1]["id"], 204), ("soon", 400)]:
            assert (
                await site.http.get(path, headers={"last-event-id": last})
            ).status_code == status


async def test_the_commands_list_answer_stream_and_clear(sqlite_db, capsys):
    async def say(*words, code=0):
        assert await asyncio.to_thread(main, [*words, "--db", sqlite_db]) == code
        return capsys.readouterr().out

    async def parent():
        await durable.call("chat")

    async with Runtime(sqlite_db, [chat(ran := []), dag_of(parent, "trip")]) as rt:
        trip = await rt.trigger("trip", run_id="r")
        [child] = await eventually(trip.list_children)
        run, name = await rt.get_run("chat", child.run.run_id), ("chat", "latest", "t")
        for prompt in ("Where from?", "Where to?"):
            await asked(run, prompt)
            await say("tasks", "answer", *name, '"Faro"')
        assert await say("tasks", "stream", *name) == '"Where from?"\n"Where to?"\n'
        assert '{"name": "b", "password": "***"}' in await say("tasks", "steps", *name)
        assert run.run_id in await say("runs", "show", "trip")
        assert run.run_id in await say("runs", "children", "trip")
        assert "trip r t" in await say("runs", "show", "chat")
        await say("tasks", "clear", *name, "--from-step", "city")
        await asked(run, "Where from?")
        assert ran == ["a", "a", "b"]
