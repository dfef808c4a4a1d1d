"""What `runtime adopt` copies, and that it then behaves as our own history does."""

import json
import pickle
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from cryptography.fernet import Fernet

from runtime.sdk.codec import CodecError
from tests.runtime.adoption import written
from tests.runtime.adoption.written import day, run_id

pytestmark = pytest.mark.slow

SALES = """
with daily("sales", 2):
    @task(retries=2)
    def extract():
        return ["a", "b"]

    @task
    def load(part):
        return part.upper()

    load.expand(part=extract())
"""


def sales(team, *days):
    team.write(SALES)
    team.airflow.dag("sales")
    for number in days:
        team.airflow.run("sales", number)
        team.airflow.task("sales", number, "extract", "success", tries=2, max_tries=2)
        team.airflow.xcom("sales", number, "extract", ["x", "y"])
        for index, part in enumerate("xy"):
            team.airflow.task("sales", number, "load", "success", index=index)
            team.airflow.xcom("sales", number, "load", f"old {part}", index=index)


@pytest.mark.parametrize(
    "change",
    ["", written.DOWN_TO_2_7, written.UP_TO_3_3, written.UP_TO_3_4],
    ids=["2.11", "2.7", "3.3", "3.4"],
)
async def test_every_version_of_airflow_gives_the_same_history(team, change):
    sales(team, 1, 2)
    airflow = team.airflow
    airflow.rendered("sales", 1, "extract", op_args=["x"], templates_dict=None)
    airflow.put("ab_user", 7, "ann")
    airflow.put("dag_run_note", airflow.key("sales", 1), "Late files.", 7, day(3))
    airflow.put("task_instance_note", "sales", "load", run_id(1), 1, "Checked.", None, day(4))
    airflow.db.executescript(change)
    before = airflow.path.read_bytes()
    said = (await team.adopt()).out
    assert "2 runs, 6 task instances, 6 XComs, 2 notes" in said
    assert airflow.path.read_bytes() == before
    async with team.client() as client:
        assert [run.run_id for run in await client.list_runs("sales")] == [run_id(2), run_id(1)]
        run = await client.get_run("sales", run_id(1))
        view = run.details
        assert (view.state, view.kind, view.run_after) == ("success", "scheduled", day(2))
        assert (view.data_interval_start, view.data_interval_end) == (day(1), day(2))
        note = view.user_note
        assert (note.text, note.author, note.at) == ("Late files.", "ann", day(3))
        assert (await run.task("load", 1)).user_note.text == "Checked."
        assert [each.state for each in await run.attempts("extract")] == ["failed", "success"]
        assert await run.xcom("extract") == ["x", "y"]
        assert await run.xcom("load") == ["old x", "old y"]
        assert await run.rendered("extract") == {"op_args": "['x']"}


async def test_an_adopted_run_is_cleared_rerun_and_cleaned_and_stays_so(team, db):
    team.db = db
    sales(team, 1, 2)
    team.airflow.put("task_instance_note", "sales", "load", run_id(1), 1, "Checked.", 1, day(4))
    await team.adopt()
    async with team.serving() as runtime:
        await runtime.clear("sales", run_id(1), task_ids=["load"])
        run = await (await runtime.get_run("sales", run_id(1))).wait(60)
        assert await run.xcom("load") == ["X", "Y"]  # Mapped over what Airflow's `extract` left.
        task = await run.task("load", 1)
        assert (task.try_number, task.user_note.text) == (2, "Checked.")
        team.airflow.run("sales", 1, "failed")
        assert "Runs that were made, run, changed or deleted here" in (await team.adopt()).out
        assert await (await runtime.get_run("sales", run_id(1))).xcom("load") == ["X", "Y"]
        assert (await runtime.clean(datetime.now(UTC)))["dag_run"] == 1
        await team.adopt()
        assert [run.run_id for run in await runtime.list_runs("sales")] == [run_id(2)]


async def test_adopted_runs_count_once_in_the_answers_about_the_past(team):
    async def figures():
        async with team.client() as client:
            window = {"days": 365, "until": day(30)}
            slowest = (await client.slowest_tasks(**window)).items
            retried = (await client.most_retried_tasks(**window)).items
            return (
                [(task.task_id, task.successes, task.mean_seconds) for task in slowest],
                [(task.task_id, task.retries) for task in retried],
                [each.runs for each in await client.run_calendar("sales", **window)],
            )

    sales(team, 1)
    team.airflow.run("sales", 2, "failed", extract="failed")
    await team.adopt()
    slowest = [("extract", 1, 60), ("load", 2, 60)]
    assert await figures() == (slowest, [("extract", 1)], [{"success": 1}, {"failed": 1}])
    sales(team, 2)  # Airflow has run it again since.
    await team.adopt()
    slowest = [("extract", 2, 60), ("load", 4, 60)]
    assert await figures() == (slowest, [("extract", 2)], [{"success": 1}] * 2)


async def test_a_repeat_brings_only_the_news(team, db):
    team.db = db
    sales(team, 1)
    team.airflow.run("sales", 1, "failed", extract="failed")
    log = team.home / f"logs/dag_id=sales/run_id={run_id(1)}/task_id=extract/attempt=1.log"
    log.parent.mkdir(parents=True)
    log.write_text("no such file\n")
    await team.adopt("--logs", "logs")
    assert "nothing, as there is no news" in (await team.adopt("--logs", "logs")).out
    sales(team, 1, 2)
    assert (await team.adopt("--json")).json["copied"]["run"] == 2
    async with team.client() as client:
        assert [run.state for run in await client.list_runs("sales")] == ["success", "success"]
        run = await client.get_run("sales", run_id(1))
        assert await run.log("extract", try_number=1) == "no such file\n"


async def test_an_interrupted_adoption_shows_no_part_of_a_run_and_is_finished_by_a_repeat(
    team, monkeypatch
):
    from runtime.adoption.history import History

    async def interrupt(*_):
        raise KeyboardInterrupt

    sales(team, 1, 2)
    with monkeypatch.context() as patch:
        patch.setattr(History, "_publish", interrupt)
        await team.adopt(code=130)
    async with team.client() as client:
        assert "was interrupted, run it again" in (await client.get_dag("sales")).error
        assert not (await client.list_runs("sales")).items
        await team.adopt()
        assert not (await client.get_dag("sales")).paused
        assert await client.session.db.fetch("SELECT count(*) FROM task_instance") == [(6,)]


class Bomb:
    def __reduce__(self):
        return open, ("exploded", "w")


async def test_a_pickle_is_never_loaded_and_is_named_and_does_not_read_as_none(team):
    sales(team, 1, 2)
    team.airflow.xcom("sales", 1, "extract", pickle.dumps(Bomb()), key="model")
    conf = {"ids": [1, 2.5, None, True], "deep": {"é": ("a", "a")}, "n": 2**70}
    team.airflow.run("sales", 1, conf=conf)
    team.airflow.run("sales", 2, "running", conf={"bomb": Bomb()})
    said = (await team.adopt()).out
    assert f"XComs that are a pickle\n  {run_id(1)} extract model" in said
    assert f"Confs that are a pickle of more than plain data\n  {run_id(2)}" in said
    assert not (team.home / "exploded").exists()
    async with team.client() as client:
        run = await client.get_run("sales", run_id(1))
        assert run.conf == conf
        with pytest.raises(CodecError, match="was left in Airflow, as it is a pickle"):
            await run.xcom("extract", "model")
        assert (await client.get_run("sales", run_id(2))).state == "failed"


async def test_values_keep_their_types(team):
    def typed(name, data):
        return {"__classname__": name, "__version__": 1, "__data__": data}

    zone = typed("builtins.tuple", ["Europe/Berlin", "pendulum.tz.timezone.Timezone", 1, True])
    moment = typed("pendulum.datetime.DateTime", {"timestamp": day(1).timestamp(), "tz": zone})
    parts = [moment, typed("decimal.Decimal", 1.5), typed("builtins.set", [1])]
    offset = {"timestamp": day(2).timestamp(), "tz": typed("builtins.tuple", ["", "", 0, False])}
    parts.append(typed("datetime.datetime", offset))
    sales(team, 1)
    team.airflow.xcom("sales", 1, "extract", typed("builtins.tuple", parts), key="typed")
    team.airflow.xcom("sales", 1, "extract", typed("shop.Order", {}), key="own")
    assert "XComs that are an object of the class shop.Order" in (await team.adopt()).out
    async with team.client() as client:
        value = await (await client.get_run("sales", run_id(1))).xcom("extract", "typed")
    assert value == (day(1), Decimal("1.5"), {1}, day(2))
    assert value[0].timezone_name == "Europe/Berlin"


async def test_a_task_that_a_branch_skipped_stays_skipped_and_a_removed_one_is_named(team):
    team.write("""
        with daily("fork", 1):
            EmptyOperator(task_id="choose") >> [EmptyOperator(task_id=name) for name in "ab"]
    """)
    team.airflow.dag("fork")
    team.airflow.run("fork", 1, choose="success", a="success", b="skipped", gone="success")
    team.airflow.xcom("fork", 1, "choose", {"followed": ["a"]}, key="skipmixin_key")
    assert f"{run_id(1)} gone" in (await team.adopt()).out
    async with team.serving() as runtime:
        await runtime.clear("fork", run_id(1), task_ids=["a", "b"])
        run = await (await runtime.get_run("fork", run_id(1))).wait(60)
        assert [task.state for task in await run.tasks()] == ["success", "success", "skipped"]


async def test_secrets_need_the_key_and_what_was_set_here_stays(team, monkeypatch):
    key = Fernet.generate_key()
    sales(team)

    def set_there(**values):
        for name, value in values.items():
            team.airflow.put(
                "variable", name, Fernet(key).encrypt(value.encode()).decode(), 1, None
            )

    set_there(mark="1", region="north", gone="x")
    password = Fernet(key).encrypt(b"opensesame").decode()
    team.airflow.put("connection", "shop", "http", "h", "", "ann", password, 5, "{}", None, 1, 0)
    team.airflow.put("slot_pool", "api", 3, 1, "Theirs")
    assert "Set AIRFLOW__CORE__FERNET_KEY" in (await team.adopt(code=2)).err
    monkeypatch.setenv("AIRFLOW__CORE__FERNET_KEY", Fernet.generate_key().decode())
    assert "does not decrypt" in (await team.adopt(code=2)).err
    assert not (team.home / "state.db").exists()
    monkeypatch.setenv(
        "AIRFLOW__CORE__FERNET_KEY", f"{Fernet.generate_key().decode()},{key.decode()}"
    )
    await team.adopt()
    async with team.client() as client:
        assert (await client.get_connection("shop")).password == "opensesame"
        assert ("api", 3) in [(pool.name, pool.slots) for pool in await client.list_pools()]
        await client.set_variable("region", "west")
        await client.delete_variable("gone")
        set_there(mark="2", region="south")
        assert "stay as they are\n  gone\n  region" in (await team.adopt()).out
        values = {each.key: each.value for each in await client.list_variables()}
        assert values == {"mark": "2", "region": "west"}


async def test_logs_of_airflow_3_become_text_without_secrets(team):
    sales(team, 1)
    team.airflow.put("variable", "api_key", "correct-horse-battery", 0, None)
    folder = team.home / f"logs/dag_id=sales/run_id={run_id(1)}/task_id=load/map_index=1"
    folder.mkdir(parents=True)
    record = {"timestamp": "noon", "level": "info", "event": "key correct-horse-battery"}
    (folder / "attempt=1.log").write_text(f"{json.dumps(record)}\nplain\n")
    await team.adopt()
    assert "1 log" in (await team.adopt("--logs", "logs")).out
    async with team.client() as client:
        run = await client.get_run("sales", run_id(1))
        assert await run.log("load", 1) == "[noon] INFO - key ***\nplain\n"


async def test_a_dry_run_tells_the_same_and_stores_nothing(team):
    sales(team, 1, 2)
    team.airflow.put("variable", "region", "north", 0, None)
    foreseen = (await team.adopt("--dry-run", "--json")).json
    assert not (team.home / "state.db").exists()
    assert (await team.adopt("--json")).json == foreseen | {"dry_run": False}
    assert "Would copy from Airflow 2: nothing" in (await team.adopt("--dry-run")).out


async def test_bad_input_is_refused_with_its_remedy(team):
    sales(team, 1)
    team.airflow.dag("elsewhere")
    for words, remedy in [
        (["sqlite:///nowhere.db"], "no such file"),
        (["airflow.db"], "unknown form"),
        (["sqlite:///dags/all.py"], "not a database"),
        ([team.airflow.url, "--dags", "nowhere"], "--dags"),
        ([team.airflow.url, "--logs", "nowhere"], "base_log_folder"),
        ([team.airflow.url, "--dag", "sale"], "Did you mean 'sales'"),
        ([team.airflow.url, "--dag", "elsewhere"], "runtime check"),
        ([team.db], "no tables of Airflow's"),
    ]:
        assert remedy in (await team.command("adopt", *words, code=2)).err
    assert "the folder does not load\n  elsewhere" in (await team.adopt()).out
