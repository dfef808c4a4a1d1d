"""A step's error that the body caught leads it down the same path on a replay."""

import asyncio
import dataclasses
import sys
import types

import httpx
import pydantic
import pytest

from runtime.sdk import masking, step
from runtime.testing import sandbox
from tests.runtime.steps.bodies import dag_of


async def seen_twice(fail, handle):
    """What the handler makes of the error, which must be the same on a replay."""
    seen, ran = [], []

    @step
    async def act():
        ran.append(1)
        await fail()

    async def body(ti=None):
        seen.append(await handle(act))
        assert ti.try_number == 2

    async with sandbox(dag_of(body, retries=1)) as rt:
        await (await rt.trigger("d")).result(30)
    first, replayed = seen
    assert replayed == first and ran == [1]
    return first


async def test_a_group_keeps_its_members():
    async def bad(error):
        raise error

    async def fail():
        async with asyncio.TaskGroup() as group:
            group.create_task(bad(KeyError("k")))
            group.create_task(bad(ExceptionGroup("inner", [OSError(2, "gone")])))

    async def handle(act):
        try:
            await act()
        except* KeyError as group:
            key = group.exceptions[0].args
        except* FileNotFoundError as group:
            inner = group.exceptions[0]
        return key, inner.message, inner.exceptions[0].errno, repr(inner)[:24]

    assert await seen_twice(fail, handle) == (("k",), "inner", 2, "ExceptionGroup('inner', ")


async def test_an_error_keeps_a_class_that_is_frozen_and_has_its_own_new():
    @dataclasses.dataclass(frozen=True)
    class Declined(Exception):
        code: int

        def __new__(cls, code):
            return super().__new__(cls, code)

    async def fail():
        raise Declined(51)

    async def handle(act):
        try:
            await act()
        except Declined as error:
            return error.code

    assert await seen_twice(fail, handle) == 51


async def test_an_http_error_keeps_its_response():
    async def fail():
        request = httpx.Request("GET", "http://127.0.0.1/")
        response = httpx.Response(429, headers={"Retry-After": "3"}, json=[1], request=request)
        response.raise_for_status()

    async def handle(act):
        with pytest.raises(httpx.HTTPStatusError) as raised:
            await act()
        response = raised.value.response
        return response.is_error, response.headers["retry-AFTER"], response.json(), response.text

    assert await seen_twice(fail, handle) == (True, "3", [1], "[1]")


async def test_a_validation_error_keeps_its_class_and_its_lines():
    class Reply(pydantic.BaseModel):
        count: int = pydantic.Field(gt=0)
        city: str

        @pydantic.field_validator("city")
        def known(cls, city):
            raise ValueError("No such city")

    async def fail():
        Reply(count=0, city="Atlantis")

    async def handle(act):
        with pytest.raises(pydantic.ValidationError) as raised:
            await act()
        return raised.value.error_count(), raised.value.json(), str(raised.value)

    assert (await seen_twice(fail, handle))[0] == 2


async def test_an_error_whose_class_only_the_step_imported_keeps_its_bases():
    async def fail():
        library = sys.modules["late_library"] = types.ModuleType("late_library")
        library.Away = type("Away", (ConnectionError, ValueError), {"__module__": "late_library"})
        raise library.Away("down")

    async def handle(act):
        with pytest.raises(ConnectionError) as raised:
            await act()
        name = type(raised.value).__name__
        if library := sys.modules.pop("late_library", None):
            library.Away.__qualname__ = "Unloaded"
        return name, isinstance(raised.value, ValueError), str(raised.value)

    assert await seen_twice(fail, handle) == ("Away", True, "down")


async def test_an_error_keeps_its_exact_text_and_its_secrets_stay_hidden(monkeypatch):
    async def fail():
        masking.mask_secret("only-the-step-knew")
        raise ValueError("a\0b\ud800 only-the-step-knew")

    async def handle(act):
        monkeypatch.setattr(masking, "known", masking.SecretSet())  # As in a new process.
        with pytest.raises(ValueError) as raised:
            await act()
        return str(raised.value), masking.mask(str(raised.value))

    assert await seen_twice(fail, handle) == ("a\0b\ud800 only-the-step-knew", "a\0b\ud800 ***")


async def test_a_cancellation_from_inside_a_step_is_its_failure():
    async def fail():
        inner = asyncio.create_task(asyncio.Event().wait())
        inner.cancel()
        await inner

    async def handle(act):
        (error,) = await asyncio.gather(act(), return_exceptions=True)
        return type(error), type(error.__cause__)

    assert await seen_twice(fail, handle) == (RuntimeError, asyncio.CancelledError)


async def test_an_error_keeps_its_notes():
    async def fail():
        error = ValueError("Declined")
        error.add_note("Order 7")
        raise error

    async def handle(act):
        with pytest.raises(ValueError) as raised:
            await act()
        return list(raised.value.__notes__)

    assert await seen_twice(fail, handle) == ["Order 7"]
