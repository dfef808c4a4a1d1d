"""Which errors make one group, and that a group shows no secret."""

import msgspec
import pytest

from runtime.sdk import DAG, task
from runtime.testing import sandbox

pytestmark = pytest.mark.anyio

ALIKE = {
    "Row … of … is bad": ["Row 1 of 20 is bad", "Row 1,204 of 3.5e6 is bad"],
    "No file '…'": ["No file '/tmp/a b/x.csv'", r"No file 'C:\data\y'", "No file 'north.csv'"],
    "Job … died.": ["Job 0b1c7e52-9f0a-4c7e-8d55-2a6f1c1f7a10 died.", "Job deadbeef died."],
    "GET … failed at …": [
        "GET https://shop.example/a?b=c failed at 2030-01-01 10:00:00",
        "GET s3://lake/orders failed at 2031-02-03T04:05:06+01:00",
    ],
    "Refused user_id=… in […]": ["Refused user_id=ada in [1]", "Refused user_id=Xy in [2, 3, 4]"],
    "Bad query": ["Bad query\nSELECT a", "\nBad query\nSELECT b"],
    "No column 'price'": ["No column 'price'"],
    "No column 'name'": ["No column 'name'"],
}


def failing(messages):
    with DAG("flow") as dag:

        @task
        async def fail(message):
            raise ValueError(message)

        fail.expand(message=messages)
    return dag


async def test_ids_numbers_and_paths_split_no_group():
    async with sandbox(failing([each for group in ALIKE.values() for each in group])) as rt:
        await (await rt.trigger("flow")).wait(60)
        groups = (await rt.failure_groups(days=2)).items
    assert {group.pattern: group.failures for group in groups} == {
        f"ValueError: {pattern}": len(messages) for pattern, messages in ALIKE.items()
    }


async def test_a_secret_stays_masked_even_if_it_became_one_after_the_failure():
    async with sandbox(failing(["Refused opensesame", "Sent swordfish 77 times"])) as rt:
        await rt.set_variable("api_password", "opensesame")
        await (await rt.trigger("flow")).wait(60)
        assert (await rt.failure_groups(days=2)).total == 2
        await rt.set_variable("other_password", "swordfish 77")
        found = await rt.failure_groups(days=2)
    patterns = {group.pattern for group in found.items}
    assert patterns == {"ValueError: Refused ***", "ValueError: Sent *** times"}
    assert not any(word in msgspec.json.encode(found) for word in (b"sesame", b"swordfish"))
