"""The forms of tables and arrays: pandas, polars, Arrow and NumPy. Each is imported only for one.

The first part of each is a preview in plain data, so that pages show it without the library.
"""

from __future__ import annotations

import io
import math
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib import import_module
from operator import itemgetter
from typing import Any

from runtime.sdk.codec.form import CodecError, Form, Parts

SHOWN_ROWS, SHOWN_COLUMNS, SHOWN_CHARACTERS = 10, 30, 200


def _library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        package = "dag-runtime[dataframes]" if name == "pyarrow" else name
        raise CodecError(f"This value needs {name}: pip install '{package}'") from None


def _cell(value: Any, depth: int = 0) -> Any:
    value = value.item() if type(value).__module__ == "numpy" and not value.shape else value
    if value is None or type(value) in (bool, int, float):
        return value
    if isinstance(value, dict) and depth < 3:
        return {str(k): _cell(v, depth + 1) for k, v in list(value.items())[:SHOWN_COLUMNS]}
    if isinstance(value, list | tuple) and depth < 3:
        return [_cell(item, depth + 1) for item in value[:SHOWN_ROWS]]
    text = str(value)
    # Left out and not cut, since half of a secret would not be masked.
    return text if len(text) <= SHOWN_CHARACTERS else f"<{len(text):,} characters>"


def _preview(
    value: Any,
    length: int,
    types: Sequence[tuple[Any, Any]],
    rows: Iterable[Sequence[Any]],
    data: bytes,
) -> dict[str, Any]:
    names = [str(name) for name, _ in types[:SHOWN_COLUMNS]]
    return {
        "type": ".".join(_name(type(value))),
        "shape": [length, len(types)],
        "columns": [f"{name}: {kind}" for name, kind in types[:SHOWN_COLUMNS]],
        "head": [dict(zip(names, map(_cell, row), strict=False)) for row in rows],
        "crc32": zlib.crc32(data),  # Tells apart two tables that begin alike.
    }


def _stream(table: Any) -> bytes:
    sink = io.BytesIO()
    with _library("pyarrow").ipc.new_stream(sink, table.schema) as writer:
        writer.write(table)
    return sink.getvalue()


def _read_stream(data: bytes) -> Any:
    return _library("pyarrow").ipc.open_stream(data)


def _arrow_parts(table: Any) -> Parts:
    data, head = _stream(table), table.slice(0, SHOWN_ROWS).columns[:SHOWN_COLUMNS]
    types = [(field.name, field.type) for field in table.schema]
    rows = zip(*(column.to_pylist() for column in head), strict=True)
    return [_preview(table, table.num_rows, types, rows, data), data]


def _polars_parts(value: Any) -> Parts:
    frame = value.to_frame() if type(value).__name__ == "Series" else value
    if _library("polars").Object in frame.dtypes:
        raise CodecError("a column of Object has no Arrow type. Cast or drop it")
    data = frame.write_ipc_stream(None).getvalue()
    rows = frame.head(SHOWN_ROWS).rows()
    return [_preview(value, frame.height, list(frame.schema.items()), rows, data), data]


def _build_polars(parts: Parts) -> Any:
    return _library("polars").read_ipc_stream(parts[1])


def _columns_parts(frame: Any) -> Parts:
    frame = frame.set_axis(list(map(str, range(frame.shape[1]))), axis=1)
    apart = {name: _column_parts(frame[name]) for name, t in frame.dtypes.items() if _is_apart(t)}
    typed = frame.drop(columns=list(apart)).reset_index(drop=True)
    typed.attrs = {}
    return [_stream(_library("pyarrow").Table.from_pandas(typed)), apart, len(frame)]


def _build_columns(parts: Parts) -> Any:
    pandas, (data, apart, length) = _library("pandas"), parts
    # As split blocks, most columns are views of `data` until the one copy below.
    columns = dict(_read_stream(data).read_all().to_pandas(split_blocks=True).items())
    columns |= {name: _build_column(column) for name, column in apart.items()}
    ordered = {name: columns[name] for name in sorted(columns, key=int)}
    return pandas.DataFrame(ordered, index=pandas.RangeIndex(length), copy=True)


def _is_apart(dtype: Any) -> bool:
    """Arrow would guess one type for Python objects, and gives the others back changed."""
    return dtype == "object" or type(dtype).__name__ in ("CategoricalDtype", "ArrowDtype")


def _column_parts(column: Any) -> Parts:
    if column.dtype == "object":
        return ["objects", column.tolist()]
    if column.dtype == "category":
        of = column.array
        return ["category", _array_parts(of.codes), _index_parts(of.categories), bool(of.ordered)]
    pyarrow = _library("pyarrow")
    return ["arrow", _stream(pyarrow.table({"": pyarrow.array(column)}))]


def _build_column(parts: Parts) -> Any:
    pandas, (kind, values, *more) = _library("pandas"), parts
    if kind == "objects":
        return pandas.Series(values, dtype=object)
    if kind == "category":
        return pandas.Categorical.from_codes(_build_array(values), _build_index(more[0]), more[1])
    return pandas.arrays.ArrowExtensionArray(_read_stream(values).read_all()[0])


def _index_parts(index: Any) -> Parts:
    kind, names = type(index).__name__, list(index.names)
    if kind == "RangeIndex":
        return [names, range(index.start, index.stop, index.step), None]
    if kind == "MultiIndex":
        return [names, list(map(_index_parts, index.levels)), list(map(_array_parts, index.codes))]
    step = _step_of(index) if kind in ("DatetimeIndex", "TimedeltaIndex") else None
    return [names, _columns_parts(index.to_frame(index=False)), step]


def _step_of(index: Any) -> str | None:
    """None where its name would mean another step: that of a custom one leaves out holidays."""
    with suppress(ValueError):
        if _library("pandas.tseries.frequencies").to_offset(index.freqstr) == index.freq:
            return index.freqstr  # type: ignore[no-any-return]
    return None


def _build_index(parts: Parts) -> Any:
    pandas, (names, values, more) = _library("pandas"), parts
    if isinstance(values, range):
        return pandas.RangeIndex.from_range(values, name=names[0])
    if isinstance(more, list):
        levels, codes = list(map(_build_index, values)), list(map(_build_array, more))
        return pandas.MultiIndex(levels, codes, names=names)
    column = _build_columns(values)["0"]
    index = pandas.Index(column.array, dtype=column.dtype, tupleize_cols=False)
    index.name = names[0]
    if more:
        with suppress(ValueError):  # Another version of pandas may not know the name.
            index.freq = more
    return index


def _pandas_parts(value: Any) -> Parts:
    is_series = value.ndim == 1
    frame = value.to_frame() if is_series else value
    columns = _columns_parts(frame)
    rows = frame.iloc[:SHOWN_ROWS, :SHOWN_COLUMNS].itertuples(index=False, name=None)
    preview = _preview(value, len(frame), list(frame.dtypes.items()), rows, columns[0])
    labels = value.name if is_series else _index_parts(frame.columns)
    return [preview, columns, _index_parts(frame.index), labels, dict(value.attrs)]


def _build_pandas(parts: Parts, is_series: bool) -> Any:
    value = _build_columns(parts[1])
    if is_series:
        value = value["0"]
        value.name = parts[3]
    else:
        value.columns = _build_index(parts[3])
    value.index, value.attrs = _build_index(parts[2]), parts[4]
    return value


def _scalar_parts(value: Any) -> Parts:
    return [str(value), _columns_parts(_library("pandas").Series([value]).to_frame())]


def _array_parts(array: Any) -> Parts:
    """In NumPy's own format, which has the dimensions and types that Arrow lacks."""
    preview = {
        "type": "numpy.ndarray",
        "shape": list(array.shape),
        "dtype": str(array.dtype),
        "head": _cell(array.flat[:SHOWN_ROWS].tolist()),
    }
    if array.dtype.kind in "OT":
        return [preview, array.ravel().tolist(), array.dtype.kind]
    _library("numpy").save(sink := io.BytesIO(), array, allow_pickle=False)
    return [preview | {"crc32": zlib.crc32(data := sink.getvalue())}, data]


def _build_array(parts: Parts) -> Any:
    numpy, shape = _library("numpy"), parts[0]["shape"]
    if isinstance(parts[1], bytes):
        return numpy.load(io.BytesIO(parts[1]), allow_pickle=False)
    items = numpy.fromiter(parts[1], object, math.prod(shape))
    return items.astype("T" if parts[2] == "T" else object).reshape(shape)


def _form(tag: int, parts: Any, build: Any) -> Form:
    return Form(tag, parts, build, "wrapper", show=itemgetter(0), shown=1)


_SCALAR = _form(77, _scalar_parts, lambda p: _build_columns(p[1]).iloc[0, 0])
FORMS = {
    ("pandas", "DataFrame"): _form(70, _pandas_parts, lambda p: _build_pandas(p, False)),
    ("pandas", "Series"): _form(71, _pandas_parts, lambda p: _build_pandas(p, True)),
    ("polars", "DataFrame"): _form(72, _polars_parts, _build_polars),
    ("polars", "Series"): _form(73, _polars_parts, lambda p: _build_polars(p).to_series()),
    ("pyarrow", "Table"): _form(74, _arrow_parts, lambda p: _read_stream(p[1]).read_all()),
    ("pyarrow", "RecordBatch"): _form(75, _arrow_parts, lambda p: next(_read_stream(p[1]))),
    ("numpy", "ndarray"): _form(76, _array_parts, _build_array),
    ("pandas", "Timestamp"): _SCALAR,
    ("pandas", "Timedelta"): _SCALAR,
    ("pandas", "NAType"): _form(78, lambda v: [None], lambda p: _library("pandas").NA),
    ("pandas", "NaTType"): _form(79, lambda v: [None], lambda p: _library("pandas").NaT),
}


def _name(cls: type) -> tuple[str, str]:
    return cls.__module__.partition(".")[0], cls.__qualname__


def form_of(cls: type) -> Form | None:
    return FORMS.get(_name(cls))
