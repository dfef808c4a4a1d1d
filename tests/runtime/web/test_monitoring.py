"""/health, /metrics and the alert rules."""

import asyncio
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from runtime import Client, Runtime
from runtime.executors.base import Executor
from runtime.sdk import DAG, task
from runtime.testing import VirtualClock
from tests.runtime.web.support import connect, daily, held, hosted, open_site, orders
from tests.support.clocks import SettableClock

PROMETHEUS = Path(__file__).parents[3] / "deploy/prometheus"


def promtool(*arguments, given="", cwd=None):
    if not shutil.which("promtool") and not os.environ.get("CI"):
        pytest.skip("promtool is not installed.")
    done = subprocess.run(
        ["promtool", *arguments], input=given, capture_output=True, text=True, cwd=cwd
    )
    assert done.returncode == 0, done.stdout + done.stderr


async def scrape(site):
    return (await site.http.get(f"{site.url}/metrics")).text


def samples(text):
    return {
        (sample.name.removeprefix("runtime_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


async def test_metrics_count_what_happened(db):
    clock, dags = VirtualClock(), [orders(), daily(), held(asyncio.Event(), pool="narrow")]
    async with open_site(db, dags, clock=clock, pools={"narrow": 1}) as site:
        await site.run("orders", "good")
        await site.run("orders", "bad", broken="west")
        await site.rt.unpause("daily")
        await clock.advance(24 * 3600)
        await site.rt.trigger("held")
        await site.until("/pools", lambda pools: pools[0]["used"])
        found = samples(await scrape(site))
    expected = {
        ("task_outcomes_total", "orders", "success"): 8,
        ("task_outcomes_total", "orders", "failed"): 1,
        ("task_outcomes_total", "orders", "upstream_failed"): 1,
        ("run_outcomes_total", "orders", "failed"): 1,
        ("run_outcomes_total", "daily", "failed"): 0,
        ("scheduling_delay_seconds_count",): found["run_outcomes_total", "daily", "success"],
        ("pool_slots_used", "narrow"): 1,
        ("pool_queued_tasks", "narrow"): 2,
        ("executor_slots", "loop"): 256,
        ("executor_slots_used", "loop"): 1,
        ("live_runs", "running"): 1,
        ("leader",): 1,
    }
    assert {key: found[key] for key in expected} == expected
    assert found["commit_duration_seconds_sum",] > 0


async def test_promtool_accepts_the_metrics_and_the_rules_use_only_them(site, tmp_path):
    await site.run("orders", "r", broken="west")
    await site.put("/pools/a%22b", slots=-1)
    text = await scrape(site)
    promtool("check", "metrics", given=text)
    used = set(re.findall(r"\bruntime_\w+", (PROMETHEUS / "alerts.yml").read_text()))
    gauges = set(re.findall(r"# TYPE (\w+) gauge", text))  # Those of brokers have no sample here.
    assert used <= {f"runtime_{name}" for name, *_ in samples(text)} | gauges

    copy = shutil.copytree(PROMETHEUS, tmp_path / "prometheus")
    (copy / "runtime.token").write_text("rt_x\n")
    promtool("check", "config", "prometheus.yml", cwd=copy)


@pytest.mark.parametrize(
    ("up", "workers", "alert"),
    [(0, 0, "RuntimeBrokerDown"), (1, 0, "RuntimeQueueHasNoWorker"), (1, 2, "RuntimeQueueBacklog")],
)
def test_one_alert_says_why_a_queue_stands_still(tmp_path, up, workers, alert):
    series = {
        'runtime_broker_up{executor="e"}': up,
        'runtime_queue_workers{executor="e",queue="q"}': workers,
        'runtime_queue_backlog{executor="e",queue="q"}': 1,
    }
    firing = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "35m",
        "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}],
    }
    given = [{"series": name, "values": f"{value}+0x40"} for name, value in series.items()]
    case = {"interval": "1m", "input_series": given, "promql_expr_test": [firing]}
    rules = {"rule_files": [str(PROMETHEUS / "alerts.yml")], "tests": [case]}
    (tmp_path / "case.yml").write_text(json.dumps(rules))
    promtool("test", "rules", "case.yml", cwd=tmp_path)


async def test_two_runtimes_in_one_process_count_apart(site, tmp_path):
    async with open_site(f"sqlite:///{tmp_path}/other.db") as other:
        await other.run("daily", "r")
        key = "run_outcomes_total", "daily", "success"
        assert samples(await scrape(other))[key] == 1
        assert key not in samples(await scrape(site))


async def health(http):
    response = await http.get("/health")
    report = response.json()
    return response.status_code, report["status"], report["store"], report["leader"]


async def test_health_knows_whether_anyone_leads(db):
    async with (
        Client(db) as client,
        hosted(client.asgi(auth="tokens")) as url,
        connect(url) as http,
    ):
        assert await health(http) == (503, "down", "ok", "none")
        async with Runtime(db):
            assert await health(http) == (200, "ok", "ok", "elsewhere")
        assert await health(http) == (503, "down", "ok", "none")


async def test_health_says_when_the_clock_has_jumped(sqlite_db):
    clock = SettableClock()
    async with (
        open_site(sqlite_db, [], clock=clock) as site,
        connect(site.url) as http,
    ):
        for clock.wrong_by, status in ((3600, "degraded"), (0, "ok")):
            assert await health(http) == (200, status, "ok", "here")


async def test_health_and_the_api_say_when_the_database_is_away(postgres_server, postgres_db):
    async with open_site(postgres_db) as site, connect(site.url) as http:
        assert await health(http) == (200, "ok", "ok", "here")
        await asyncio.to_thread(postgres_server.stop)
        try:
            assert await health(http) == (503, "down", "unavailable", "unknown")
            refused = await site.http.get("/dags")
            assert refused.status_code == 503 and "127.0.0.1" not in refused.text
        finally:
            await asyncio.to_thread(postgres_server.start)


class Silent(Executor):
    async def execute(self, workload):
        await asyncio.Event().wait()


async def test_health_names_an_executor_that_begins_nothing(sqlite_db):
    with DAG("stuck") as dag:

        @task(executor="silent")
        async def work():
            pass

        work()

    clock = VirtualClock(patience=0.05)
    executors = {"silent": {"class": f"{__name__}.Silent"}}
    async with open_site(sqlite_db, [dag], clock=clock, executors=executors) as site:
        await site.rt.trigger("stuck")
        await clock.advance(90)
        report = (await site.http.get(f"{site.url}/health")).json()
    assert (report["status"], report["executors"]["silent"]["overdue"]) == ("degraded", 1)
