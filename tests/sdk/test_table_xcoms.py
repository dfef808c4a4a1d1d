"""Tables and arrays pass between tasks with their types, and can be shown without a library."""

import json
import subprocess
import sys
from datetime import date
from decimal import Decimal

import numpy
import pandas
import polars
import pyarrow
import pytest

from runtime.sdk import DAG, task
from runtime.sdk.codec import CodecError, decode, encode, readable
from runtime.testing import sandbox

DAYS = pandas.date_range("2024-03-30", periods=3, tz="Europe/Paris", name="day")
TYPED = pandas.DataFrame(
    {
        "int": numpy.array([1, 2, 3], "int8"),
        "float": [1.5, numpy.nan, numpy.inf],
        "nullable": pandas.array([2**60 + 1, None, 3], "Int64"),
        "text": ["a", None, "ü"],
        "category": pandas.Categorical(["b", "a", None], ["b", "a", "c"], ordered=True),
        "when": DAYS,
        "span": pandas.to_timedelta([1, None, 3], unit="ns"),
        "month": pandas.period_range("2024-01", periods=3, freq="M"),
        "arrow": pandas.array([1, None, 3], "int32[pyarrow]"),
        "mixed": [1, "a", pandas.NA],
        "nested": [[1], {"a": Decimal("1.10")}, DAYS[0]],
    }
)


@pytest.mark.parametrize(
    "frame",
    [
        TYPED,
        TYPED.set_index(DAYS),
        TYPED.set_index(["int", "text"]),
        TYPED.iloc[::2],
        TYPED.iloc[:0, :4],
        TYPED[[]],
        TYPED.groupby("text").agg({"int": ["min", "max"]}),
        pandas.DataFrame(),
        TYPED.iloc[:0],
        TYPED.assign(band=pandas.cut([1, 5, 9], 3), day=pandas.Categorical(DAYS)),
        TYPED.assign(odd=pandas.Categorical([1, "a", None])).set_index("odd"),
        TYPED.set_index(pandas.interval_range(0, 3)),
        TYPED.set_index(pandas.MultiIndex.from_tuples([("a", None), (None, 2), ("a", 3)])),
        TYPED.set_index(pandas.MultiIndex.from_arrays([DAYS])),
        pyarrow.table({"l": [[1], None], "s": ["a", None]}).to_pandas(
            types_mapper=pandas.ArrowDtype
        ),
        pandas.DataFrame([[1, 2, 3]], columns=["a", "a", 0]),
    ],
)
def test_a_pandas_frame_comes_back_the_same(frame):
    pandas.testing.assert_frame_equal(decode(encode(frame)), frame, check_exact=True)


def test_series_and_scalars_come_back_the_same_and_can_be_changed():
    for series in (TYPED["when"], TYPED["mixed"], pandas.Series([1, 2], index=["a", "b"])):
        pandas.testing.assert_series_equal(decode(encode(series)), series)
    for value in (DAYS[1], pandas.Timedelta(1), pandas.NA, pandas.NaT):
        assert repr(decode(encode(value))) == repr(value)
    copy = decode(encode(TYPED))
    copy.loc[0, "int"] = 9
    assert copy["int"].tolist() == [9, 2, 3]


def test_an_index_never_comes_back_with_another_step():
    days = pandas.bdate_range("2024-01-01", periods=2, freq="C", holidays=["2024-01-03"])
    copy = decode(encode(pandas.Series(1, days))).index
    assert copy.equals(days) and copy.freq is None


def test_polars_and_arrow_come_back_the_same():
    frame = polars.DataFrame({"a": [1, None], "d": [date(2024, 1, 1), None], "l": [["x"], []]})
    frame = frame.with_columns(e=polars.Series(["b", "a"], dtype=polars.Enum(["b", "a"])))
    table = pyarrow.table({"a": [Decimal("1.10"), None], "s": [{"x": 1}, None]})
    for value in (frame, frame["e"], frame.clear(), table, table.to_batches()[0], table[:0]):
        copy = decode(encode(value))
        assert type(copy) is type(value) and copy.equals(value)
        types = "dtype" if isinstance(value, polars.Series) else "schema"
        assert getattr(copy, types) == getattr(value, types)
    with pytest.raises(CodecError, match="Object"):
        encode(polars.Series([object()]))
    with pytest.raises(CodecError, match="LazyFrame cannot be stored"):
        encode(frame.lazy())


@pytest.mark.parametrize(
    "array",
    [
        numpy.arange(24, dtype=">f4").reshape(2, 3, 4).T,
        numpy.array(1j),
        numpy.zeros((0, 2)),
        numpy.array(["2024-01-01"], "datetime64[D]"),
        numpy.array([(1, "a")], [("n", "i2"), ("s", "U3")]),
        numpy.array([[None, "a"], [1, Decimal(2)]]),
        numpy.array(["a", "bc"], "T"),
    ],
)
def test_an_array_comes_back_the_same(array):
    numpy.testing.assert_array_equal(decode(encode(array)), array, strict=True)


def test_a_table_is_shown_without_importing_a_library():
    script = (
        "import json, sys; from runtime.sdk.codec import readable;"
        "print(json.dumps(readable(sys.stdin.buffer.read())));"
        "assert not {'numpy', 'pandas', 'pyarrow'} & sys.modules.keys()"
    )
    data = encode(pandas.DataFrame({"a": range(1000)}))
    done = subprocess.run(
        [sys.executable, "-c", script], input=data, capture_output=True, check=True
    )
    assert json.loads(done.stdout) == {
        "type": "pandas.DataFrame",
        "shape": [1000, 1],
        "columns": ["a: int64"],
        "head": [{"a": n} for n in range(10)],
        "crc32": readable(data)["crc32"],
    }


async def test_tables_pass_between_tasks_and_are_masked_when_listed():
    @task
    def parts():
        return [pandas.DataFrame({"a": [n, n], "password": "hunter22"}) for n in (1, 2)]

    @task
    def convert(frame, day):
        return polars.from_pandas(frame[["a"]])

    @task
    def total(frames, first):
        return numpy.array([sum(frame["a"].sum() for frame in frames), len(first[0])])

    with DAG("d") as dag:
        made = parts()
        total(convert.partial(day="{{ run_id }}").expand(frame=made), made)
    async with sandbox(dag) as rt:
        run = await rt.trigger("d")
        await run.result()
        assert (await run.xcom("total")).tolist() == [6, 2]
        shown = {xcom.task_id: xcom.value for xcom in (await run.list_xcoms()).items}
        assert shown["parts"][0]["head"][0] == {"a": 1, "password": "***"}
