"""What a task calls its error, or says as it skips, decides nothing."""

import pytest
from msgspec import msgpack

from runtime.core.flow import HALTED, was_halted
from runtime.sdk import DAG, task
from runtime.sdk.exceptions import AirflowSkipException
from runtime.stores.tables.runs import TaskDetail
from runtime.testing import sandbox


async def test_a_skip_in_the_words_of_a_halt_is_a_plain_skip():
    with DAG("leaving") as dag:

        @task
        async def leave():
            raise AirflowSkipException(f"{HALTED}By me.")

        leave()
    async with sandbox(dag) as rt:
        assert (await (await rt.trigger("leaving")).wait(60)).state == "success"


@pytest.mark.parametrize(
    ("note", "halted"), [("Skipped because the run was halted. Too slow.", True), ("No", False)]
)
def test_a_skip_that_format_1_stored_means_what_it_did(note, halted):
    assert was_halted(msgpack.decode(msgpack.encode({"note": note}), type=TaskDetail)) is halted
