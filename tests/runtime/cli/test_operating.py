"""The commands of a second terminal, against one `runtime serve`."""

import io
from pathlib import Path
from types import SimpleNamespace

import pytest

DAGS = """
import asyncio, pathlib
from runtime.sdk import DAG, ApprovalOperator, Asset, ExternalTaskSensor, SignalSensor, task

@task
async def first(ti, dag_run):
    print(f"try {ti.try_number} \\x1b]0;title\\x07")
    while (gate := dag_run.conf.get("gate")) and not pathlib.Path(gate).exists():
        await asyncio.sleep(0.02)
    print("through")
    if ti.try_number <= dag_run.conf.get("failures", 0):
        raise ValueError("no stock \\x1b[2J")

@task
async def second(): ...

for name in ("steps", "paged", "doomed"):
    with DAG(name, tags=[name[0]]):
        first() >> second()

with DAG("daily", schedule="0 0 1 1 *"):
    second()

with DAG("brittle", schedule="0 0 1 1 *"):
    first()

with DAG("source", schedule="0 0 1 1 *"):
    second()

with DAG("report", schedule="0 0 1 1 *"):
    ExternalTaskSensor(task_id="wait", external_dag_id="source", external_task_id="second")

with DAG("release"):
    ApprovalOperator(task_id="sign_off", subject="Ship it?") >> second()

with DAG("caller"):
    SignalSensor(task_id="hear", name="called")

with DAG("listener"):
    SignalSensor(task_id="hear", name="paid")

with DAG("follower", schedule=[Asset("s3://lake/orders")]):
    second()
"""


@pytest.fixture(scope="module")
def served(child, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    (folder / "dags").mkdir()
    (folder / "dags/all.py").write_text(DAGS)
    (folder / "dags/broken.py").write_text("from runtime.sdk import DAG\nraise KeyError('oops')\n")
    with child(folder, "serve", "--port", 0) as server:
        server.db = f"sqlite:///{folder}/.runtime/state.db"
        server.file = folder / "dags/all.py"
        server.until_said("Sign in")
        yield server
        server.signal()
        assert server.result().code == 0


@pytest.fixture(autouse=True)
def server(served, cli, empty_surroundings, monkeypatch):
    monkeypatch.setenv("RUNTIME_DB", served.db)
    served.until(lambda: all(cli("dags", word, "--json").json for word in ("list", "errors")))
    return served


def states(cli, dag_id, run_id):
    return {t["task_id"]: t["state"] for t in cli("tasks", "list", dag_id, run_id, "--json").json}


def test_dags_are_listed_shown_and_paused(cli):
    assert [dag["dag_id"] for dag in cli("dags", "list", "--tag", "s", "--json").json] == ["steps"]
    assert "1 file failed to load" in cli("dags", "list").err
    assert "broken.py:2: KeyError: 'oops'" in cli("dags", "errors").out
    assert cli("dags", "show", "steps", "--json").json["tasks"][1]["upstream"] == ["first"]
    assert cli("dags", "show", "steps", "--source").out == DAGS
    cli("dags", "pause", "daily")
    assert cli("dags", "list", "--paused").out.splitlines()[1].startswith("daily  default  paused")
    cli("dags", "unpause", "daily")
    assert cli("dags", "list", "--paused", "--json").json == []
    assert "unpause" in cli("audit", "daily").out
    assert "There is no DAG 'stpes'" in cli("dags", "show", "stpes", code=2).err


def test_a_failure_is_read_and_cleared(cli):
    words = "dags", "trigger", "steps", "--run-id", "once", "--conf", '{"failures": 1}', "--wait"
    assert "failed at task first" in cli(*words, code=1).out
    shown = cli("runs", "show", "steps").out + cli("tasks", "logs", "steps", "once", "first").out
    assert "ValueError: no stock \\x1b[2J" in shown
    assert "\x1b" not in shown and "\x07" not in shown
    planned = cli("tasks", "clear", "steps", "once", "first", "--downstream", "--dry-run", "--json")
    assert [each["task_id"] for each in planned.json] == ["first", "second"]
    assert states(cli, "steps", "once") == {"first": "failed", "second": "upstream_failed"}
    assert "Cleared 2 task instances" in cli("runs", "clear", "steps", "once").out
    assert cli("runs", "wait", "steps", "once", "--json").json["state"] == "success"
    assert cli("tasks", "logs", "steps", "once", "first").out.startswith("try 2")
    assert cli("tasks", "logs", "steps", "once", "first", "--try", 1).out.startswith("try 1")
    assert "2 attempts" in cli("tasks", "logs", "steps", "once", "first", "--try", 3, code=2).err


def test_marking_a_success_unblocks_what_follows(cli):
    cli("dags", "trigger", "steps", "--conf", '{"failures": 9}', "--wait", code=1)
    cli("tasks", "mark", "steps", "latest", "first", "success")
    cli("runs", "wait", "steps")
    assert states(cli, "steps", "latest") == {"first": "success", "second": "success"}


def test_a_log_is_followed_as_it_is_written(cli, child, server, tmp_path):
    conf = f'{{"gate": "{tmp_path}/go"}}'
    run_id = cli("dags", "trigger", "steps", "--conf", conf).out.strip()
    with child(tmp_path, "tasks", "logs", "steps", run_id, "first", "-f", "--db", server.db) as log:
        log.until_said("try 1")
        assert "first" in cli("tasks", "why", "steps", run_id, "second").out
        assert "It goes on" in cli("runs", "wait", "steps", run_id, "--timeout", 0, code=2).err
        Path("go").touch()
        assert log.result().out.endswith("through\n")


def test_a_cancelled_run_is_no_success(cli):
    cli("dags", "trigger", "steps", "--run-id", "stuck", "--conf", '{"gate": "never"}')
    cli("runs", "cancel", "steps", "stuck")
    assert "was cancelled" in cli("runs", "wait", "steps", "stuck", code=1).out
    assert "Nothing was cancelled" in cli("runs", "cancel", "steps", "stuck").out


def test_a_listing_is_paged(cli):
    for number in range(3):
        cli("dags", "trigger", "paged", "--run-id", f"run{number}", "--logical-date", "none")
    page = cli("runs", "list", "paged", "--limit", 2, "--json")
    assert [(r["run_id"], r["logical_date"]) for r in page.json] == [("run2", None), ("run1", None)]
    rest = cli("runs", "list", "paged", "--after", page.err.split()[-1], "--json")
    assert ([run["run_id"] for run in rest.json], rest.err) == (["run0"], "")


def test_a_backfill_is_planned_run_and_cleared_by_date(cli, monkeypatch):
    span = "backfill", "create", "daily", "2020-01-01", "2022-06-01"
    dates = cli(*span, "--dry-run", "--json").json["dates"]
    assert [date["logical_date"][:4] for date in dates] == ["2020", "2021", "2022"]
    assert cli("backfill", "list", "--json").json == []
    result = cli(*span, "--json")
    assert result.json["runs"] == {"success": 3}
    assert f"[{'#' * 30}] 3/3" in result.err
    assert "3 success" in cli("backfill", "show", result.json["id"]).out
    monkeypatch.setattr("sys.stdin", io.StringIO("n\ny\n"))
    clearing = "tasks", "clear", "daily", "second", "--since", "2021-01-01", "--until", "2023-01-01"
    assert "Clear 2 task instances in 2 runs?" in cli(*clearing, code=2).err
    assert "Cleared 2 task instances" in cli(*clearing).out
    assert "no backfill 7" in cli("backfill", "cancel", 7, code=2).err


def test_a_clear_is_refused_if_its_tasks_change_while_it_asks(cli, command, server, monkeypatch):
    words = "dags", "trigger", "daily", "--run-id", "asked", "--logical-date", "2001-01-01"
    cli(*words, "--wait")

    def answer_late():
        command("tasks", "mark", "daily", "asked", "second", "failed", "--db", server.db)
        return "y\n"

    monkeypatch.setattr("sys.stdin", SimpleNamespace(readline=answer_late))
    span = "--since", "2001-01-01", "--until", "2001-01-02"
    assert "changed after it was shown" in cli("runs", "clear", "daily", *span, code=2).err
    assert states(cli, "daily", "asked") == {"second": "failed"}


def test_a_search_narrows_variables_connections_and_the_audit(cli):
    for name in ("north", "south"):
        cli("variables", "set", name, "1")
        cli("connections", "add", name, "--uri", "postgres://app:hidden-word@db")
    for listing in (("variables", "list"), ("connections", "list"), ("audit",)):
        found = cli(*listing, "--search", "NORTH").out
        assert "north" in found and "south" not in found
        assert cli(*listing, "--search", "hidden-word", "--json").json == []


def test_backfill_and_clear_cascade_to_the_dags_that_wait(cli):
    span = "backfill", "create", "source", "2020-01-01", "2020-01-01", "--cascade"
    assert "Downstream, report: 1 to create." in cli(*span, "--dry-run").out
    (other,) = cli(*span, "--json").json["downstream"]
    cli("backfill", "show", other["plan"]["id"], "--wait")
    assert "Nothing was cancelled" in cli("backfill", "cancel", other["plan"]["id"]).out
    touched = cli("runs", "clear", "source", "latest", "--cascade", "--dry-run", "--json").json
    assert {each["dag_id"] for each in touched} == {"source", "report"}
    assert "Nothing is stale." in cli("lineage", "repair", "report").out
    cli("runs", "clear", "source", "latest", "--yes")
    cli("runs", "wait", "source", "latest")
    assert "It consumed source.second in run" in cli("lineage", "stale", "report").out
    assert "Nothing was started: 1 run" in cli("lineage", "repair", "source", "--dry-run").out
    repaired = cli("lineage", "repair", "source")
    assert "1 success" in repaired.out and "1/1" in repaired.err
    assert cli("lineage", "stale", "--json").json["runs"] == []
    assert "needed by report.wait" in cli("dags", "delete", "source", "--yes", code=2).err
    cli("dags", "delete", "source", "--yes", "--force")


def test_a_failed_backfill_says_what_failed(cli):
    span = "backfill", "create", "brittle", "2020-01-01", "2020-01-01"
    said = cli(*span, "--conf", '{"failures": 1}', code=1).out
    assert "of brittle failed at task first" in said and "ValueError: no stock" in said


@pytest.mark.parametrize(("verdict", "after"), [("approve", "success"), ("reject", "skipped")])
def test_an_approval_is_decided(cli, server, verdict, after):
    cli("dags", "trigger", "release", "--run-id", verdict)
    server.until(lambda: "Ship it?" in cli("tasks", "waiting", "release").out)
    assert "not waiting" in cli(verdict, "release", verdict, "second", code=2).err
    assert "mean 'sign_off'" in cli(verdict, "release", verdict, "signoff", code=2).err
    cli(verdict, "release", verdict, "sign_off", "--comment", "looked")
    cli("runs", "wait", "release", verdict)
    assert states(cli, "release", verdict)["second"] == after


def test_an_option_is_chosen_by_name_and_what_had_no_effect_is_said(cli, server):
    trigger = "dags", "trigger", "release", "--run-id", "by-name"
    assert "exists already" not in cli(*trigger).err
    assert "exists already" in cli(*trigger).err
    server.until(lambda: "by-name" in cli("tasks", "waiting", "release").out)
    answer = "answer", "release", "by-name", "sign_off"
    assert "['Approve', 'Reject']" in cli(*answer, "Maybe", code=2).err
    assert "no field for ['n']" in cli(*answer, "Reject", "--params", '{"n": 1}', code=2).err
    cli(*answer, "Reject")
    cli("runs", "wait", "release", "by-name")
    assert states(cli, "release", "by-name")["second"] == "skipped"
    assert "No task waits" in cli("signals", "send", "unheard").err


def test_a_signal_wakes_a_sensor(cli):
    cli("dags", "trigger", "listener")
    cli("signals", "send", "paid", '{"amount": 3, "token": "s3cret"}')
    cli("runs", "wait", "listener")
    (signal,) = cli("signals", "list", "paid", "--json").json
    assert signal["payload"] == {"amount": 3, "token": "***"}


def test_an_asset_event_starts_a_run(cli, server):
    cli("assets", "emit", "s3://lake/orders", "--extra", '{"rows": 2}')
    assert cli("assets", "events", "--json").json[0]["extra"] == {"rows": 2}
    (run,) = server.until(lambda: cli("runs", "list", "follower", "--json").json)
    assert run["kind"] == "asset_triggered"


def test_a_link_names_the_port_that_the_server_took(cli, server):
    address, _, _ = cli("tokens", "link").out.partition("#")
    server.until_said(f"{address}#token=")


def test_deleting_a_dag_asks_first(cli, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO(""))
    assert "pass --yes" in cli("dags", "delete", "doomed", code=2).err
    cli("dags", "show", "doomed")
    cli("dags", "delete", "doomed", "--yes")
    assert "no DAG 'doomed'" in cli("dags", "show", "doomed", code=2).err


def test_run_is_refused_beside_a_leader(command, server):
    assert "has a leader" in command("run", server.file, "steps", "--db", server.db, code=2).err


def test_a_signal_reaches_the_latest_run(cli):
    cli("dags", "trigger", "caller", "--run-id", "newest")
    cli("signals", "send", "called", "7", "--dag-id", "caller", "--run-id", "latest")
    assert cli("runs", "wait", "caller", "--timeout", 30, "--json").json["run_id"] == "newest"
    late = cli("signals", "send", "called", "8", "--dag-id", "caller", "--run-id", "newest")
    assert "The run has ended, so nothing waits for it" in late.err


def test_a_stored_secret_in_a_conf_is_not_printed(cli, command, server):
    cli("variables", "set", "shop_password", "kept-in-the-store")
    cli("dags", "trigger", "caller", "--run-id", "leaky", "--conf", '{"p": "kept-in-the-store"}')
    for words in ("show", "caller", "leaky"), ("list", "caller", "--json"):
        shown = command("runs", *words, "--db", server.db).out
        assert '"***"' in shown and "kept-in-the-store" not in shown


def test_a_run_with_a_key_starts_later(cli):
    words = "dags", "trigger", "daily", "--key", "ann", "--debounce", 600, "--run-after"
    first, second = cli(*words, "2090-01-02"), cli(*words, "2091-01-02")
    assert first.out == second.out and "It starts at 2091-01-0" in second.err
    [run] = cli("runs", "list", "--key", "ann", "--json").json
    assert "ann" in cli("runs", "show", "daily", run["run_id"]).out
    assert "It waits until 2091-01-02" in cli("tasks", "why", "daily", run["run_id"]).out
    cli("runs", "cancel", "daily", run["run_id"])


def test_a_schedule_is_set_listed_and_deleted(cli):
    words = "schedules", "set", "new-year:ann", "steps", "0 0 1 1 *", "--key", "ann"
    assert "next run" in cli(*words, "--timezone", "Asia/Tokyo", "--conf", '{"n": 1}').out
    assert "Asia/Tokyo" in cli("schedules", "list", "steps", "--key", "ann").out
    assert cli("schedules", "show", "new-year:ann", "--json").json["conf"] == {"n": 1}
    assert "no time zone" in cli(*words, "--timezone", "Tokyo", code=2).err
    cli("schedules", "delete", "new-year:ann")
    assert cli("schedules", "list", "--json").json == []


def test_many_runs_are_marked_and_noted_and_their_logs_searched(cli):
    for day in 1, 2:
        options = "--run-id", f"old{day}", "--logical-date", f"2001-01-0{day}", "--wait"
        cli("dags", "trigger", "steps", *options, "--conf", '{"failures": 9}', code=1)
    found = cli("logs", "search", "NO STOCK", "--dag", "steps", "--limit", 1)
    assert found.out.startswith("steps old2 first try ") and "\x1b" not in found.out
    assert "There may be more" in found.err
    assert "No line since" in cli("logs", "search", "100%_", code=1).err
    chosen = "steps", "--state", "failed", "--until", "2001-02-01"
    assert "in 2 runs" in cli("runs", "clear", *chosen, "--dry-run").out
    cli("runs", "mark", *chosen, "--as", "success", "--note", "sent by hand", "--yes")
    assert cli("runs", "list", "steps", "--until", "2001-02-01").out.count("sent by hand") == 2
    cli("runs", "note", "steps", "old1", "--remove")
    assert cli("runs", "note", "steps", "old1").out == "There is no note.\n"
    cli("tasks", "note", "steps", "old1", "first", "out of tea")
    assert "out of tea (" in cli("runs", "show", "steps", "old1").out
    assert "in 2 runs" in cli("runs", "mark", "steps", "old1", "old2", "--as", "failed").out
