import pytest

from runtime import InvalidInput
from runtime.sdk import DAG, Param, ParamsDict, task
from runtime.sdk.params import ParamValidationError, compile_params, validate_conf
from runtime.testing import sandbox


def check(param, **conf):
    validate_conf(compile_params({"p": param}), conf)


@pytest.mark.parametrize(
    ("keywords", "good", "bad"),
    [
        ({"type": "integer", "maximum": 9}, 9, 10),
        ({"type": ["null", "string"]}, None, 1),
        ({"enum": ["a"]}, "a", "b"),
        ({"schema": {"items": {"type": "string"}}}, ["a"], ["a", 1]),
        ({"format": "date"}, "2024-02-29", "2023-02-29"),
        ({"format": "date-time"}, "2024-02-29T00:00:00Z", "2024-02-29"),
        ({"format": "time"}, "06:30:00", "25:00:00"),
        ({"format": "uri"}, "s3://bucket/key", "no scheme"),
        ({"format": "duration"}, "P1DT2H", "P"),
    ],
)
def test_a_value_must_satisfy_the_schema(keywords, good, bad):
    check(Param(**keywords), p=good, undeclared=1)
    with pytest.raises(ParamValidationError, match="Invalid input for param 'p'"):
        check(Param(**keywords), p=bad)


def test_a_missing_or_invalid_default_must_be_overridden():
    for param in (Param(type="string"), Param(None, type="string")):
        check(param, p="given")
        with pytest.raises(ParamValidationError, match="param 'p'"):
            check(param)


@pytest.mark.parametrize(
    ("param", "message"),
    [
        (Param(1, type="int"), "schema of param 'p' is wrong"),
        (Param(1, type=int), "must be JSON"),
        (object(), "default of param 'p'.*object"),
        (Param(1, schema={"$ref": "urn:example:elsewhere"}), "not part of it"),
    ],
)
def test_a_bad_declaration_is_refused_by_name(param, message):
    with pytest.raises(ParamValidationError, match=message):
        check(param)


def test_a_rejected_secret_is_not_repeated():
    with pytest.raises(ParamValidationError, match=r"\*\*\* is too short"):
        validate_conf(compile_params({"password": Param(minLength=20)}), {"password": "tiny-one"})


def test_a_params_dict_checks_writes_and_shares_nothing():
    shared = Param(1, type="integer")
    params = ParamsDict({"n": shared, "needed": Param()})
    params["n"] = 2
    with pytest.raises(ParamValidationError):
        params["n"] = "two"
    assert (params.dump(), shared.value) == ({"n": 2, "needed": None}, 1)


async def test_a_bad_conf_is_refused_before_a_run_exists():
    with DAG("d", params={"n": Param(1, type="integer"), "day": "mon"}) as dag:
        task(lambda params: params, task_id="t")()
    async with sandbox(dag) as rt:
        with pytest.raises(InvalidInput, match="param 'n'"):
            await rt.trigger("d", conf={"n": "x"})
        assert (await rt.list_runs("d")).items == []
        run = await (await rt.trigger("d", conf={"n": 2})).wait()
        assert await run.xcom("t") == {"n": 2, "day": "mon"}
