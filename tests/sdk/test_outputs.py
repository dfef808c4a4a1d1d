"""Outputs pair by index, and refuse tests whose answer only a run has."""

import pytest

from runtime import Runtime
from runtime.sdk import DAG, TriggerDagRunOperator, dag, task
from runtime.sdk.exceptions import AirflowSkipException, ArgumentError
from runtime.sdk.support.semantics import BY_AIRFLOW_VERSION, current_semantics
from runtime.testing import sandbox


@task
async def shops():
    return ["none", "a", "skip", "b", "none"]


@task
async def takings(shop):
    if shop == "skip":
        raise AirflowSkipException
    return None if shop == "none" else f"of {shop}"


@task(trigger_rule="none_failed")
async def echo(value):
    return value


@pytest.fixture
async def as_airflow():
    token = current_semantics.set(BY_AIRFLOW_VERSION[3])
    yield
    current_semantics.reset(token)


async def pairs(combine):
    """What a mapped task gets, which must be what one that takes them all gets."""
    with DAG("pairs") as made:
        names = shops()
        zipped = combine(names, takings.expand(shop=names))
        echo.override(task_id="each").expand(value=zipped)
        echo.override(task_id="all")(zipped)
    async with sandbox(made) as rt:
        run = await (await rt.trigger("pairs")).wait(60)
        assert await run.xcom("each") == await run.xcom("all")
        return await run.xcom("all")


async def test_zip_keeps_the_place_of_an_instance_that_left_no_value():
    expected = [("none", None), ("a", "of a"), ("skip", None), ("b", "of b"), ("none", None)]
    assert await pairs(lambda names, sums: names.zip(sums)) == expected


async def test_zip_keeps_those_places_through_map_and_concat():
    found = await pairs(
        lambda names, sums: sums.map(str.upper).concat(names).zip(names, fillvalue=0)
    )
    assert found[:6] == [
        *[(None, "none"), ("OF A", "a"), (None, "skip"), ("OF B", "b"), (None, "none")],
        ("none", 0),
    ]


@task
async def shout(text):
    return None if text == "of a" else text.upper()


async def test_results_that_were_mapped_again_stay_beside_the_first_inputs():
    def combine(names, sums):
        again = echo.override(task_id="again").expand(value=sums.map(str.title))
        return names.zip(again, echo.override(task_id="third").expand(value=loud(sums)))

    def loud(sums):
        return shout.override(trigger_rule="none_failed").expand(text=sums)

    assert await pairs(combine) == [
        *[("none", None, None), ("a", "Of A", None), ("skip", None, None)],
        *[("b", "Of B", "OF B"), ("none", None, None)],
    ]


async def test_they_do_so_through_concat():
    def combine(names, sums):
        both = echo.override(task_id="both").expand(value=sums.concat(names, sums))
        return names.concat(names, names).zip(both)

    once = [("none", None), ("a", "of a"), ("skip", None), ("b", "of b"), ("none", None)]
    assert await pairs(combine) == once + [(name, name) for name, _ in once] + once


async def test_a_zip_with_a_list_that_has_lost_the_gaps_fails():
    with DAG("pairs") as made:
        sums = takings.expand(shop=shops())
        zipped = echo.override(task_id="list")(sums).zip(echo.expand(value=sums))
        echo.override(task_id="each").expand(value=zipped)
        echo.override(task_id="all")(zipped)
    async with sandbox(made) as rt:
        run = await (await rt.trigger("pairs")).wait(60)
        errors = [each.error for each in await run.tasks() if each.task_id in ("each", "all")]
    assert len(errors) == 3 and all("cannot tell which items" in error for error in errors)


async def test_a_task_that_format_1_expanded_without_the_gaps_drops_no_pair(sqlite_db):
    with DAG("pairs") as made:
        names = shops()
        echo.expand(value=names.zip(takings.expand(shop=names)))
    async with Runtime(sqlite_db, [made]) as rt:
        await (await rt.trigger("pairs", run_id="r")).wait(60)
        shorten = "UPDATE expansion SET length = 2 WHERE task_id = 'echo'"
        drop = "DELETE FROM task_instance WHERE task_id = 'echo' AND map_index >= 2"
        await rt.session.db.transact([(shorten, ()), (drop, ())])
        await rt.clear("pairs", "r", "echo", map_index=1)
        run = await (await rt.get_run("pairs", "r")).wait(60)
        assert "Clear all of this task" in (await run.task("echo", 1)).error
        await rt.clear("pairs", "r", "echo")
        await run.wait(60)
        assert len(await run.xcom("echo")) == 5


async def test_in_an_airflow_file_zip_passes_over_them(as_airflow):
    assert await pairs(lambda names, sums: names.zip(sums)) == [("none", "of a"), ("a", "of b")]


def test_an_output_refuses_a_truth_test_and_a_comparison():
    @dag
    def choose():
        output = shops()
        for value in (output, output.map(str)):
            with pytest.raises(ArgumentError, match=r"@task\.branch.*is not None"):
                bool(value)
            with pytest.raises(ArgumentError, match="compared"):
                assert value != "full"
            assert value in {value} and value not in (None, shops())
        TriggerDagRunOperator(task_id="start", trigger_dag_id=output, conf=output)

    assert "start" in choose().task_dict


async def test_in_an_airflow_file_an_output_is_true(as_airflow):
    @dag
    def choose():
        assert (output := shops()) and output != "full"

    assert choose().task_ids == ["shops"]
