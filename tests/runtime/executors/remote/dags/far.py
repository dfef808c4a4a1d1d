"""DAGs for remote executors. Each body notes its start in the folder that the conf names."""

import os
import time
from pathlib import Path

from runtime.sdk import DAG, BaseHook, get_current_context, task

TESTED = {"executor": "tested", "retry_delay": 0}


def begin():
    context = get_current_context()
    folder, ti = Path(context["dag_run"].conf["folder"]), context["ti"]
    with open(folder / "starts", "a") as starts:
        starts.write(f"{ti.task_id} {ti.map_index} {ti.try_number} {os.getpid()}\n")
    return folder


def wait_for(path):
    while not path.exists():
        time.sleep(0.02)


def hold():
    folder = begin()
    print("holding")
    wait_for(folder / "gate")
    print("released")
    return __file__


def holding(dag_id, **arguments):
    with DAG(dag_id, default_args=TESTED):
        task(hold, **arguments)()


holding("holds")
holding("holds_twice", retries=1)
holding("elsewhere", queue="gpu")
holding("no_image", executor_config={"image": "missing"})
holding("no_node", executor_config={"pod_override": {"spec": {"nodeSelector": {"gpu": "yes"}}}})
holding("misspelt", executor_config={"pod_override": {"spec": {"nodeSelektor": {"gpu": "yes"}}}})
holding("unknown_option", executor_config={"imag": "other"})


with DAG("_Odd..Name_" + "x" * 100, default_args=TESTED):
    limits = {"limits": {"memory": "2Gi"}}

    @task(executor_config={"image": "other", "resources": limits, "env": {"PRICE": "$$5 $(HOME)"}})
    def _Surroundings_():
        return [os.environ["PRICE"], [name for name in os.environ if name.startswith("RUNTIME_")]]

    _Surroundings_()


with DAG("leaks", default_args=TESTED):

    @task
    def leak():
        password = BaseHook.get_connection("shop").password
        hold()
        print("it is", password)
        raise ValueError(password)

    leak()


def note_success(context):
    begin()


with DAG("senses", default_args=TESTED):

    @task.sensor(poke_interval=0.01, on_success_callback=note_success)
    def third_time():
        return len((begin() / "starts").read_text().splitlines()) == 3

    third_time()


with DAG("thousand", default_args={**TESTED, "retries": 3}):

    @task
    def square(number):
        folder = begin()
        if number % 250 == 125:
            wait_for(folder / f"gate-{number // 250}")
        elif number > 250:
            wait_for(folder / f"gate-{number // 250 - 1}")
        return number * number

    @task
    def total(squares):
        return sum(squares)

    total(square.expand(number=list(range(1000))))
