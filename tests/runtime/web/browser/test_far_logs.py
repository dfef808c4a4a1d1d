"""A log is followed while a Celery worker writes it, and read again from object storage."""

import pytest
from playwright.async_api import expect

from tests.runtime.loading.support import write
from tests.support import eventually, free_port
from tests.support.services import S3, Redis, runtime_command

FILE = """
import pathlib, time
from runtime.sdk import DAG, task

with DAG("far"):
    @task(executor="celery")
    def talk():
        for number in range(50):
            print("row", number)
        while not pathlib.Path("gate").exists():
            time.sleep(0.02)
        print("the last line")

    talk()
"""
LINES = [*(f"row {number}" for number in range(50)), "the last line"]


class Folder:
    def __init__(self, path):
        self.path = write(path / "dags" / "far.py", FILE).parent

    def dags(self):
        return [self.path]


@pytest.fixture
def world(tmp_path):
    return Folder(tmp_path)


@pytest.fixture
def settings(world, tmp_path):
    port = free_port()
    with Redis(tmp_path) as broker, S3() as storage:
        where = "--broker", broker.url, "--scheduler", f"http://127.0.0.1:{port}"
        with runtime_command("worker", world.path, *where, cwd=tmp_path):
            yield {
                "port": port,
                "executors": {"celery": {"class": "celery", "broker": broker.url}},
                "object_storage": storage.bucket("logs"),
                "object_storage_options": storage.options,
                "object_threshold": 100,
            }


async def test_a_workers_log_is_followed_and_reads_the_same_from_a_bucket(visit, tmp_path):
    page, rt = visit.page, visit.rt
    await rt.loaded()
    await rt.trigger("far", run_id="r")
    await visit.sign_in("dags/far/runs/r/tasks/talk")
    await visit.sees("row 49", ".log")
    await visit.sees("Running", ".panel > header")
    (tmp_path / "gate").touch()
    await visit.sees("the last line", ".log")
    followed = await page.get_by_role("log").inner_text()
    assert followed.splitlines() == LINES

    await eventually(lambda: rt.session.db.fetch("SELECT 1 FROM stored_object WHERE is_settled"))
    await page.reload()
    await expect(page.get_by_role("log")).to_have_text(followed, use_inner_text=True)
    async with page.expect_download() as download:
        await page.get_by_label("Download the log").click()
    assert (await (await download.value).path()).read_text().splitlines() == LINES
