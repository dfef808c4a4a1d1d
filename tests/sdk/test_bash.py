import os
import shlex
import subprocess
import sys

import anyio
import pytest

from runtime.sdk import DAG, BashOperator, dag, task
from runtime.sdk.sensors.bash import BashSensor
from runtime.testing import sandbox


async def outcomes(built, **trigger):
    """Each task's XCom if it succeeded; otherwise its state and error."""
    async with sandbox(built) as rt:
        run = await (await rt.trigger(built.dag_id, **trigger)).wait()
        return {
            t.task_id: await run.xcom(t.task_id) if t.state == "success" else f"{t.state} {t.error}"
            for t in await run.tasks()
        }


async def test_the_last_line_is_the_result_and_the_exit_code_is_the_state(tmp_path, monkeypatch):
    monkeypatch.setenv("RUNTIME_SOMETHING", "private")
    monkeypatch.setenv("OUTER", "outer")
    names = "echo $OUTER.$OWN.$RUNTIME_SOMETHING"
    cases = {
        "last": ("echo one; printf '  two \\r\\n'", {}, "  two"),
        "unended": ("echo out; printf 'err\\xff' >&2", {}, "err\ufffd"),
        "latin": ("printf '\\xe9'", {"output_encoding": "latin-1"}, "é"),
        "long": ("echo " + "x" * 300_000, {"output_processor": len}, 300_000),
        "no_input": ("cat; ls -A", {}, ""),
        "cwd": ("pwd", {"cwd": tmp_path}, str(tmp_path)),
        "inherits": (names, {}, "outer.."),
        "replaces": (names, {"env": {"OWN": 1}}, ".1."),
        "appends": (names, {"env": {"OWN": "{{ task.task_id }}"}, "append_env": True}, None),
    }
    with DAG("d") as built:
        for name, (command, options, _) in cases.items():
            BashOperator(task_id=name, bash_command=command, **options)
        BashOperator(task_id="skips", bash_command="exit 99")
        BashOperator(task_id="fails", bash_command="echo why; exit 99", skip_on_exit_code=[3])
        BashOperator(task_id="killed", bash_command="kill -9 $$")
        BashOperator(task_id="nowhere", bash_command="true", cwd=tmp_path / "absent")
    found = await outcomes(built)
    assert found.pop("skips").startswith("skipped")
    assert "exited with code 99. Its last line was: why" in found.pop("fails")
    assert "signal 9" in found.pop("killed")
    assert "is not a folder" in found.pop("nowhere")
    assert found == {name: case[2] for name, case in cases.items()} | {"appends": "outer.appends."}


async def test_the_sensor_waits_for_exit_code_zero(tmp_path):
    second_time = "[ -e seen ] || { touch seen; exit 7; }"
    with DAG("d", default_args={"poke_interval": 0.01, "cwd": tmp_path}) as built:
        BashSensor(task_id="waits", bash_command=second_time, retry_exit_code=7)
        BashSensor(task_id="fails", bash_command="exit 1", retry_exit_code=7, retries=3)
    found = await outcomes(built)
    assert found["waits"] is None and "only 7 means" in found["fails"]


async def test_trigger_text_is_never_run(tmp_path):
    text = f"'\"; touch {tmp_path}/ran #$(touch {tmp_path}/ran)"

    @task.bash
    def pasted(word):
        return f"echo {word}"

    @task.bash
    def quoted(word):
        return f"echo {shlex.quote(word)}"

    @task.bash
    def returned():
        return "echo {{ params.x }}"

    @dag
    def d(x="true"):
        BashOperator(task_id="bare", bash_command="echo {{ params.x }}")
        BashOperator(task_id="whole", bash_command=x)
        BashSensor(task_id="sensor", bash_command="echo {{ dag_run.conf.x | lower }}")
        BashOperator.partial(task_id="mapped").expand(bash_command=["echo {{ params.x }}"])
        BashOperator.partial(task_id="rows").expand_kwargs([{"bash_command": "{{ params.x }}"}])
        pasted("{{ params.x | lower }}")
        pasted.override(task_id="each").expand(word=["{{ params.x }}"])
        pasted.override(task_id="argument")(x)
        pasted.override(task_id="keywords").expand_kwargs([{"word": "{{ params.x | upper }}"}])
        returned()
        BashOperator(task_id="by_env", bash_command='echo "$X"', env={"X": "{{ params.x }}"})
        BashOperator(task_id="by_filter", bash_command="echo {{ params.x | quote }}")
        BashOperator(task_id="in_quotes", bash_command='echo "{{ params.x }}"')
        quoted("{{ params.x }}")

    found = await outcomes(d(), conf={"x": text})
    protected = ("by_env", "by_filter", "in_quotes", "quoted")
    assert [found.pop(name) for name in protected] == [text] * 4
    assert {name: error for name, error in found.items() if "the trigger" not in error} == {}
    assert not (tmp_path / "ran").exists()


COUNT = "echo {} | wc -c; true"


@pytest.mark.parametrize(
    "text", ["a; touch ran", "$(touch ran)", "a | touch ran", "a ran", "it's a|b"]
)
async def test_a_function_may_not_paste_what_it_reads_or_changes(text, tmp_path):
    refused = {
        "params": lambda word, params: f"touch {params['x']}",
        "conf": lambda word, dag_run: f"touch {dag_run.conf['x']} | cat",
        "context": lambda word, **context: "touch " + context["params"]["x"].upper(),
        "cut": lambda word: f"touch {(word + '!')[:-1].title()}",
        "requoted": lambda word: "touch " + word.replace("a", "A"),
    }
    allowed = {
        "quoted": lambda word, params: f"echo {shlex.quote(params['x'])} | cat; true",
        "changed": lambda word: shlex.join(["echo", word.upper().lower()]) + " $(true)",
        "unread": lambda word, params: COUNT.format(len(params)),
        "joined": lambda word, params: " | ".join([f"echo {shlex.quote(word.upper())}", "wc -l"]),
    }

    @dag(default_args={"cwd": tmp_path})
    def d(x="true"):
        for name, function in (refused | allowed).items():
            task.bash(task_id=name)(function)(x)

    found = await outcomes(d(), conf={"x": text})
    assert [found.pop(name).strip() for name in allowed] == [text, text, "2", "1"]
    assert {name: error for name, error in found.items() if "the trigger" not in error} == {}
    assert not list(tmp_path.iterdir())


async def test_a_run_id_is_never_run(tmp_path):
    with DAG("d") as built:
        for number, name in enumerate(["run_id", "ti.run_id", "dag_run", "ti", "dag_run.info"]):
            BashOperator(task_id=f"t{number}", bash_command="echo {{ " + name + " }}", cwd=tmp_path)
    found = await outcomes(built, run_id="$(touch ran)")
    assert all("came with the trigger" in error for error in found.values())
    assert not (tmp_path / "ran").exists()


async def test_trigger_text_in_a_returned_command_is_not_rendered(tmp_path):
    text = f'{{{{ "%c" | format(39) }}}}; touch {tmp_path}/ran #'

    @task.bash
    def alone(params):
        return f"echo {shlex.quote(params['x'])}"

    @task.bash
    def mixed(params):
        return "echo {{ run_id }} " + shlex.quote(params["x"].lower())

    @task.bash
    async def unrelated(word):
        return f"echo {word} " + "{{ params.x | quote }}"

    with DAG("d") as built:
        alone(), mixed(), unrelated("a")
    found = await outcomes(built, conf={"x": text})
    assert (found["alone"], found["unrelated"]) == (text, f"a {text}")
    assert "template syntax that came with the trigger" in found["mixed"]
    assert not (tmp_path / "ran").exists()


STUBBORN = "trap '' TERM; sleep 600 & echo $$ $! > {pids}.new; mv {pids}.new {pids}; echo up; wait"


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


async def until(condition):
    with anyio.fail_after(60):
        while not condition():
            await anyio.sleep(0.02)


@pytest.mark.parametrize("executor", ["thread", "process"])
async def test_output_streams_and_cancelling_ends_every_child(executor, tmp_path):
    pids = tmp_path / "pids"
    (tmp_path / "slow.py").write_text(
        "from runtime.sdk import DAG, BashOperator\nwith DAG('d'):\n"
        f"    BashOperator(task_id='t', bash_command={STUBBORN.format(pids=pids)!r},"
        f" executor={executor!r})\n"
    )
    async with sandbox(tmp_path / "slow.py", kill_grace=0.2) as rt:
        run = await rt.trigger("d")
        async for text in run.follow_log("t"):
            if "up\n" in text:
                break
        children = pids.read_text().split()
        assert all(map(is_running, children))
        assert os.getpgid(int(children[0])) != os.getpgrp()
        await run.cancel()
        await until(lambda: not any(map(is_running, children)))


async def test_a_command_dies_with_the_process_that_ran_it(tmp_path):
    pids = tmp_path / "pids"
    program = (
        "import os, sys; from runtime.sdk.operators.child_process import RunsPrograms\n"
        "RunsPrograms().run_program(['bash', '-c', sys.argv[1]], os.environ)"
    )
    command = [sys.executable, "-c", program, STUBBORN.format(pids=pids)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as host:
        try:
            await until(pids.exists)
        finally:
            host.kill()
    await until(lambda: not any(map(is_running, pids.read_text().split())))
