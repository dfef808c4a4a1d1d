import collections
import dataclasses
import enum
import ipaddress
import json
import math
import random
import subprocess
import sys
import types
import uuid
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import NamedTuple
from zoneinfo import ZoneInfo

import msgspec
import numpy
import pendulum
import pydantic
import pytest
from dateutil import relativedelta, tz

from runtime.sdk.codec import CodecError, decode, encode, readable, register_type, split

BERLIN = ZoneInfo("Europe/Berlin")


class Colour(enum.StrEnum):
    RED = "red"


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: int
    y: tuple


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    tags: frozenset


@dataclasses.dataclass
class Doubling:
    number: int

    def __post_init__(self):
        self.number *= 2
        self.note = "derived"

    @cached_property
    def handle(self):
        return object()


class Row(msgspec.Struct, frozen=True, gc=False):
    day: date
    absent: int | msgspec.UnsetType = msgspec.UNSET


class DoublingRow(msgspec.Struct):
    number: int

    def __post_init__(self):
        self.number *= 2


class Order(pydantic.BaseModel, extra="allow"):
    total: Decimal = pydantic.Field(alias="sum")
    link: pydantic.HttpUrl | None = None
    parts: list["Order"] = []


class Versioned:
    __version__ = 3

    def __init__(self, state):
        self.state = state

    def serialize(self):
        return {"state": self.state}

    @staticmethod
    def deserialize(data, version):
        return Versioned((data["state"], version))


VALUES = [
    *(None, True, 0, 1.0, -0.0, "NaN", "é\0", b"\xc1", math.inf, math.nan, 1 + 2j),
    *(2**64 - 1, 2**64, -(2**63) - 1, "\ud800", {"\udfff": [2**70], 2**70: (2**70,)}),
    *((), (1, (2, [3, (4,)])), {4}, frozenset({(5,)}), bytearray(b"a"), range(1, 9, 2)),
    {1: "int", "1": "str", None: 0, 1.5: 1, b"k": 2},
    {(1, 2): 3, date(2024, 1, 1): 4, Colour.RED: 5},
    [{"a": [1, {"b": None}]}, {"a": [(1,)]}],
    collections.OrderedDict(b=1, a=2),
    collections.defaultdict(list, a=[1]),
    collections.Counter("aab"),
    collections.deque([1, 2], maxlen=3),
    types.SimpleNamespace(a=(1,)),
    *(Decimal("1.10"), Decimal("NaN"), Fraction(1, 3), uuid.UUID(int=7)),
    *(Path("/a/b"), PureWindowsPath("c:/x"), ipaddress.ip_network("192.0.2.0/24")),
    *(date(2024, 2, 29), time(1, 2, 3, 4), time(1, tzinfo=BERLIN), timedelta(-1, 2, 3)),
    *(datetime(2024, 1, 2, 3, 4, 5, 6), datetime(1, 1, 1, tzinfo=UTC), datetime.max),
    datetime(2024, 10, 27, 2, 30, tzinfo=BERLIN, fold=1),
    datetime(2024, 3, 31, 2, 30, tzinfo=BERLIN),
    datetime(2024, 1, 1, tzinfo=timezone(timedelta(hours=-5), "EST")),
    pendulum.DateTime(2024, 10, 27, 2, 30, tzinfo=pendulum.timezone("Europe/Berlin"), fold=0),
    pendulum.DateTime(2024, 10, 27, 2, 30, tzinfo=pendulum.timezone("Europe/Berlin"), fold=1),
    *(pendulum.parse("2024-01-01T00:00:00+05:30"), pendulum.naive(2024, 1, 1)),
    *(pendulum.date(2024, 1, 1), pendulum.time(1, 2), pendulum.timezone("Asia/Tokyo")),
    pendulum.duration(years=1, months=2, days=10, hours=5, microseconds=7),
    pendulum.duration(days=-3, seconds=-1),
    pendulum.datetime(2024, 3, 1) - pendulum.datetime(2024, 1, 1),
    pendulum.datetime(2024, 1, 1).diff(pendulum.datetime(2024, 3, 1), abs=True),
    relativedelta.relativedelta(months=1, day=31, weekday=relativedelta.FR(-1)),
    *(Colour.RED, Access.READ | Access.WRITE, Point(1, (2,)), Frozen(frozenset({1}))),
    *(Doubling(2), Row(date(2024, 1, 1)), DoublingRow(2)),
    Order(sum="1.10", link="https://example.com/a", parts=[Order(sum=2)], more=(1,)),
]


@pytest.mark.parametrize("value", VALUES, ids=lambda value: ascii(value)[:40])
def test_the_same_value_and_type_come_back(value):
    for original in (value, [value], {"key": (value,)}):
        data = encode(original)
        copy = decode(data)
        assert (type(copy), repr(copy)) == (type(original), repr(original))
        assert data[0] != 0xC1
        assert "unreadable" not in json.dumps(readable(data), allow_nan=False)
        msgspec.json.encode(readable(data))
    assert getattr(decode(encode(value)), "fold", None) == getattr(value, "fold", None)


def test_an_integer_too_long_to_print_survives():
    assert decode(encode(10**5000)) == 10**5000
    assert json.dumps(readable(encode(10**5000))).startswith('"0x')


def test_what_a_constructor_derived_is_kept_and_caches_are_not():
    value = Doubling(2)
    assert value.handle
    assert vars(decode(encode(value))) == {"number": 4, "note": "derived"}


def test_another_librarys_zone_keeps_its_name_or_its_offset():
    named = datetime(2024, 7, 1, tzinfo=tz.gettz("Europe/Berlin"))
    fixed = datetime(2024, 7, 1, tzinfo=tz.tzoffset(None, 3600))
    assert decode(encode([named, fixed])) == [named, fixed]
    assert decode(encode(named)).tzinfo == BERLIN


def test_numpy_scalars_become_python_numbers():
    copy = decode(encode([numpy.float64(1.5), numpy.int32(2), numpy.bool_(True), numpy.str_("a")]))
    assert repr(copy) == "[1.5, 2, True, 'a']"


def test_a_lazy_sequence_is_stored_as_a_list():
    class Lazy(collections.UserList):
        is_lazy_sequence = True

    assert decode(encode({"all": Lazy([1, (2,)])})) == {"all": [1, (2,)]}


def test_a_class_may_serialize_itself():
    assert decode(encode(Versioned("s"))).state == ("s", 3)


class Text(str):
    pass


@pytest.mark.parametrize(
    ("value", "name"),
    [
        (object(), "object"),
        ([{"a": numpy.ma.zeros(2)}], "MaskedArray"),
        (numpy.timedelta64(1, "ns"), "numpy.timedelta64"),
        ({Text("key"): 1}, "Text"),
        ((n for n in ()), "generator"),
        (Doubling, "type"),
        (pydantic.SecretStr("x"), "SecretStr"),
    ],
)
def test_an_unsupported_type_is_refused_by_name(value, name):
    with pytest.raises(CodecError, match=f"{name} cannot be stored.*register_type"):
        encode(value)


def test_a_registered_type_round_trips():
    class Money:
        def __init__(self, amount):
            self.amount = amount

    with pytest.raises(CodecError):
        encode(Money(1))
    register_type(Money, lambda money: money.amount, Money)
    data = encode(Money(Decimal("1.50")))
    assert (type(decode(data)), decode(data).amount) == (Money, Decimal("1.50"))
    assert readable(data) == "1.50"
    with pytest.raises(ValueError, match="built in"):
        register_type(tuple, list, tuple)


@pytest.mark.parametrize("wrap", [lambda v: [v], lambda v: (v,), lambda v: {1: v}, Frozen])
@pytest.mark.parametrize("value", [0, datetime(2024, 1, 1, tzinfo=UTC)])
def test_nesting_is_limited_to_100(wrap, value):
    for _ in range(100):
        value = wrap(value)
    assert decode(encode(value)) == value
    assert not isinstance(readable(encode(value)), str)
    with pytest.raises(CodecError, match="more than 100 deep"):
        encode(wrap(value))


def test_a_cycle_is_refused_and_a_shared_item_is_not():
    shared = [1]
    assert decode(encode([shared, shared])) == [[1], [1]]
    shared += [shared, shared]
    with pytest.raises(CodecError, match="list that contains itself"):
        encode({"a": shared})


@pytest.mark.parametrize("size", [0, 3, 20, 70_000])
def test_split_gives_each_item_or_pair(size):
    numbers = range(size)
    for value in (list(numbers), tuple(numbers), dict.fromkeys(numbers, "v")):
        expected = list(value.items() if isinstance(value, dict) else value)
        assert [decode(item) for item in split(encode(value))] == expected


def test_split_handles_tagged_containers_and_refuses_the_rest():
    assert split(encode({(1,): Colour.RED})) == [encode(((1,), Colour.RED))]
    assert split(encode(collections.defaultdict(int, a=1))) == [encode(("a", 1))]
    assert split(encode(Point(1, (2,)))) == [encode(1), encode((2,))]
    for value in ("text", 3, Doubling(1)):
        with pytest.raises(CodecError, match="no items"):
            split(encode(value))


def test_readable_shows_fields_and_keeps_colliding_keys():
    value = [Point(1, (2,)), Row(date(2024, 1, 1), 5), math.nan, {1: "a"}, {1: "a", "1": "b"}]
    assert readable(encode(value)) == [
        {"x": 1, "y": [2]},
        {"day": "2024-01-01", "absent": 5},
        "NaN",
        {"1": "a"},
        [[1, "a"], ["1", "b"]],
    ]


def stored_as(value, name):
    """The encoding of `value`, claiming to be of another class."""
    tagged = msgspec.msgpack.decode(encode(value))
    parts = [name, *msgspec.msgpack.decode(tagged.data)[1:]]
    return msgspec.msgpack.encode(msgspec.msgpack.Ext(tagged.code, msgspec.msgpack.encode(parts)))


def test_a_stored_name_never_causes_an_import(tmp_path, monkeypatch):
    (tmp_path / "never_loaded.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(tmp_path)
    data = stored_as(Doubling(1), "never_loaded:Thing")
    with pytest.raises(CodecError, match=r"never_loaded\.Thing, and no such class is loaded"):
        decode(data)
    assert readable(data) == {"number": 2, "note": "derived"}


@pytest.mark.parametrize(
    "value", [Colour.RED, Doubling(1), DoublingRow(1), Point(1, ()), Order(sum=1), Versioned(1)]
)
@pytest.mark.parametrize("name", ["builtins:print", "pathlib:Path"])
def test_a_stored_name_resolves_only_to_the_kind_claimed(value, name):
    with pytest.raises(CodecError, match="now means something else"):
        decode(stored_as(value, name))


def test_a_class_may_gain_a_field_with_a_default():
    @dataclasses.dataclass
    class Grown:
        tags: frozenset
        more: list = dataclasses.field(default_factory=list)

    name = f"{Grown.__module__}:{Grown.__qualname__}"
    assert decode(stored_as(Frozen(frozenset()), name)) == Grown(frozenset(), [])


def test_classes_that_share_a_name_are_told_apart_by_their_fields():
    rows = [collections.namedtuple("Local", fields)(1, 2) for fields in ("a b", "c d")]
    assert [type(row) for row in decode(encode(rows))] == [type(row) for row in rows]


def test_a_class_defined_in_a_function_is_read_by_another_process():
    program = """
import dataclasses, sys
from runtime.sdk.codec import decode, encode
def build():
    @dataclasses.dataclass
    class Local:
        n: int
    return Local
Kept = build()
if sys.argv[1:]:
    print(decode(bytes.fromhex(sys.argv[1])) == Kept(1), "pendulum" in sys.modules)
else:
    print(encode(Kept(1)).hex())
"""
    stored = subprocess.check_output([sys.executable, "-c", program], text=True).strip()
    assert subprocess.check_output([sys.executable, "-c", program, stored]) == b"True False\n"


def test_garbage_raises_only_codec_errors():
    chance = random.Random(18)
    samples = [encode(value) for value in VALUES]
    garbage = [b"", b"\x91" * 100_000, b"\xdd\xff\xff\xff\xff", b"\xc1"]
    for _ in range(4000):
        data = bytearray(chance.choice(samples))
        for _ in range(chance.randint(1, 3)):
            data[chance.randrange(len(data))] = chance.randrange(256)
        garbage.append(bytes(data))
    refused = 0
    for data in garbage:
        json.dumps(readable(data), allow_nan=False)
        for read in (decode, split):
            try:
                read(data)
            except CodecError:
                refused += 1
    assert refused > len(garbage)
