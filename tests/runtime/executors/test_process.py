"""The process pool's isolation, logs and ways to die, on one runtime that the tests share."""

import os
import re
import signal
from pathlib import Path

import pytest

from runtime import Runtime
from runtime.testing import VirtualClock
from tests.runtime.executors.support import POOLED_DAGS, finished, is_alive, logged, pids_in, states
from tests.support import eventually


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
async def rt(tmp_path_factory):
    db = f"sqlite:///{tmp_path_factory.mktemp('pool')}/state.db"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RUNTIME_VAR_TOKEN", "not for workers")
        patch.setenv("ORDINARY", "for everyone")
        clock = VirtualClock(patience=0)
        async with Runtime(db, [POOLED_DAGS], clock=clock, kill_grace=4, shutdown_grace=0) as rt:
            yield rt


async def value_of(rt, dag_id):
    run = await finished(rt, dag_id)
    assert run.state == "success", await run.log("it")
    return await run.xcom("it")


async def timed_out(rt, dag_id, said):
    """A run whose task's time ran out after it had printed that."""
    run = await rt.trigger(dag_id)
    await logged(run, "it", said)
    await rt.session.clock.advance(60)
    return await run.wait(timeout=60)


async def error_of(run):
    (task,) = await run.tasks()
    assert task.state == "failed"
    return str(task.error)


async def test_a_worker_is_a_clean_fork_of_a_fork_server(rt):
    worker = await value_of(rt, "describes_itself")
    assert worker["pid"] == worker["group"]
    assert worker["imported_by"] == worker["parent"] != os.getpid()
    assert worker["environment"]["ORDINARY"] == "for everyone"
    assert [name for name in worker["environment"] if name.startswith("RUNTIME_")] == []
    assert worker["descriptors"] == 7  # The standard three, socket, selector, log and listing.


async def test_a_reused_worker_is_put_back_as_it_was(rt):
    before = await value_of(rt, "describes_itself")
    assert await value_of(rt, "makes_a_mess") == before["pid"]
    after = await value_of(rt, "describes_itself")
    for key in ("pid", "directory", "environment"):
        assert after[key] == before[key]
    assert "1 print" in await (await finished(rt, "speaks")).log("it")


async def test_all_output_reaches_the_log_in_order(rt):
    log = await (await finished(rt, "speaks")).log("it")
    assert re.sub(r"(?m)^\S+Z ", "", log).splitlines() == [
        "1 print é",
        "INFO shop: 2 logging",
        "3 subprocess",
        "4 C",
        "5 \ufffd",
        "WARNING root: 6 root",
        "7 unfinished",
    ]


async def test_a_secret_printed_in_two_halves_is_masked(rt):
    assert await (await finished(rt, "leaks")).log("it") == "the password is ***\n"


async def test_the_pool_grows_until_all_can_run_and_keeps_their_logs_apart(rt, tmp_path):
    run = await finished(rt, "meeting", conf={"room": str(tmp_path)})
    assert len({await run.xcom("meet", map_index=index) for index in range(6)}) == 6
    logs = [await run.log("meet", map_index=index) for index in range(6)]
    assert logs == [f"{name}\n" for name in "abcdef"]


async def test_threads_and_loops_in_a_task_get_their_own_answers(rt):
    threads, loop = await value_of(rt, "asks_from_everywhere")
    assert threads == [str(number % 8) for number in range(64)]
    assert loop == ["1", "2"]


async def test_a_fork_of_a_task_is_refused_instead_of_hanging(rt):
    run = await finished(rt, "forks")
    assert await run.xcom("it") == 1
    assert "A process forked by a task cannot reach" in await run.log("it")


async def test_a_killed_task_fails_names_the_signal_and_gets_its_callback(rt, tmp_path):
    called = tmp_path / "called"
    run = await rt.trigger("waits", conf={"file": str(called)})
    os.kill(pids_in(await logged(run, "it", "pid"))[0], signal.SIGKILL)
    await run.wait(timeout=60)
    assert "SIGKILL" in await error_of(run)
    assert re.search("last words\n.*SIGKILL", await run.log("it"))
    await eventually(lambda: called.exists() and called.read_text() == "it")


async def test_a_dead_fork_server_fails_its_tasks_and_is_replaced(rt, tmp_path):
    run = await rt.trigger("waits", conf={"file": str(tmp_path / "called")})
    worker, fork_server = pids_in(await logged(run, "it", "pid"))
    os.kill(fork_server, signal.SIGKILL)
    await run.wait(timeout=60)
    assert "its fork server was killed by SIGKILL" in await error_of(run)
    await eventually(lambda: not is_alive(worker))
    assert (await value_of(rt, "describes_itself"))["parent"] != fork_server


@pytest.mark.parametrize(
    ("how", "error", "log"),
    [
        ("exit", "exited with code 7", "exited with code 7"),
        ("segfault", "killed by SIGSEGV", f'{Path(POOLED_DAGS).name}", line'),
        ("exec", "closed its connection", "closed its connection"),
    ],
)
async def test_a_worker_that_dies_fails_only_its_task(rt, how, error, log):
    run = await finished(rt, "dies", conf={"how": how})
    assert error in await error_of(run)
    assert log in await run.log("it")
    assert await value_of(rt, "describes_itself")


async def test_an_error_that_is_not_valid_text_is_still_reported(rt):
    assert "half a pair" in await error_of(await finished(rt, "fails_unprintably"))


async def test_a_task_that_will_not_stop_is_killed_with_its_child(rt):
    run = await timed_out(rt, "will_not_stop", "pids")
    assert "timeout" in (await error_of(run)).lower()
    pids = pids_in(await logged(run, "it", "pids"))
    await eventually(lambda: not any(map(is_alive, pids)))


async def test_a_cancel_calls_on_kill_then_lets_children_clean_up(rt):
    run = await rt.trigger("polite")
    await logged(run, "it", "ready")
    await run.cancel()
    log = await logged(run, "it", "child got TERM")
    assert log.index("on_kill sees variables") < log.index("child got TERM")


@pytest.mark.parametrize("child", [False, True])
async def test_a_cancelled_task_runs_its_finally_block(rt, child):
    run = await rt.trigger("tidies_up", conf={"child": child})
    await logged(run, "it", "ready")
    await run.cancel()
    assert "tidied after AirflowTaskTerminated" in await logged(run, "it", "tidied")


async def test_a_task_with_a_sigterm_handler_ends_in_its_own_way(rt):
    run = await rt.trigger("handles_sigterm")
    await logged(run, "it", "ready")
    await run.cancel()
    assert "AirflowTaskTerminated" not in await logged(run, "it", "wrote a checkpoint")


async def test_a_timeout_is_raised_in_the_task(rt):
    run = await timed_out(rt, "tidies_up_in_time", "ready")
    assert "tidied after AirflowTaskTimeout" in await logged(run, "it", "tidied")


async def test_a_stop_does_not_cut_short_the_clean_up_of_a_cancelled_task(sqlite_db, tmp_path):
    script = f"trap 'sleep 0.3; touch {tmp_path}/clean; exit' TERM; echo ready; sleep 120 & wait"
    (tmp_path / "trap.py").write_text(
        "from runtime.sdk import DAG, BashOperator\n"
        f"with DAG('trap'): BashOperator(task_id='it', bash_command={script!r})"
    )
    async with Runtime(sqlite_db, dags=[tmp_path / "trap.py"]) as own:
        run = await own.trigger("trap")
        await logged(run, "it", "ready")
        await run.cancel()
    assert (tmp_path / "clean").exists()


async def test_what_a_task_leaves_running_ends_with_it(rt):
    run = await finished(rt, "leaves_children")
    assert await states(run) == {"it": "success"}
    worker, fork_server, *children = pids_in(await run.log("it"))
    assert not any(map(is_alive, [worker, *children]))
    assert is_alive(fork_server)


async def test_a_huge_value_is_refused_while_others_carry_on(rt):
    huge = await rt.trigger("returns_bytes", conf={"size": 300_000_000})
    large = await rt.trigger("returns_bytes", conf={"size": 30_000_000})
    assert await value_of(rt, "describes_itself")
    await huge.wait(timeout=60)
    assert re.search("limit|max_xcom_size", await error_of(huge))
    await large.wait(timeout=60)
    assert await large.xcom("it") == bytes(30_000_000)
