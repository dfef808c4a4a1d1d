"""The worker protocol under seeded noise: messages survive any cutting, and junk is refused."""

import asyncio
import os
import random

import pytest

from runtime.executors.lines import LONGEST_LINE, LineBuffer
from runtime.executors.pool import wire
from runtime.executors.pool.link import ParentSocket, close_all
from runtime.sdk.protocol import GetXCom, Push, Secret, SetVariable
from runtime.sdk.spec import TriggerSpec
from runtime.sdk.workloads import Deferred, Error, Failed, Rescheduled, Resume, Succeeded, XCom
from tests.support import eventually


def random_report(rng):
    data = rng.randbytes(rng.choice([0, 1, 40, 3 * wire.CHUNK])) + wire.MARK
    text = "".join(rng.choices("a\n\x00é😀", k=rng.randrange(20)))
    outcome = rng.choice(
        [
            Succeeded((XCom(text, data, 3),), skip=(text,)),
            Failed(Error("E", text), retry=False),
            Rescheduled(rng.random()),
            Deferred(TriggerSpec(text, data), Resume(text, data), timeout=1.5),
        ]
    )
    request = rng.choice([GetXCom(text, "k"), SetVariable(text, None), wire.SleepUntil(2.0)])
    return rng.choice(
        [
            wire.Done(outcome, True),
            wire.Ask(rng.randrange(2**40), request),
            wire.Tell(Push(XCom(text, data))),
            wire.Loaded(Error("E", text)),
            wire.Exited(1, -9),
            wire.Killed(),
        ]
    )


def cut(rng, data):
    start = 0
    while start < len(data):
        size = rng.choice([1, 2, 11, 500, wire.CHUNK])
        yield bytes(data[start : start + size])
        start += size


def read(rng, stream, into):
    frames = wire.Frames(wire.REPORTS)
    for piece in cut(rng, stream):
        into.extend(frames.feed(piece))
    return into


def test_messages_survive_any_cutting():
    rng = random.Random(1)
    for _ in range(100):
        reports = [random_report(rng) for _ in range(8)]
        assert read(rng, b"".join(map(wire.frame, reports)), []) == reports


def test_damage_is_refused_and_spares_what_came_before():
    rng = random.Random(2)
    refused = 0
    for _ in range(2000):
        first, damaged, found = random_report(rng), wire.frame(random_report(rng)), []
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(min(len(damaged), 60))
            damaged[at : at + rng.randrange(2)] = rng.randbytes(rng.randrange(3))
        try:
            read(rng, wire.frame(first) + damaged, found)
        except wire.BrokenStream:
            refused += 1
        assert found[0] == first
        assert all(isinstance(report, wire.Report) for report in found)
    assert refused > 1000


def test_lines_survive_any_cutting():
    rng = random.Random(3)
    text = "".join(rng.choices("ab \né😀", k=5000)) + "no newline"
    lines = LineBuffer()
    parts = [lines.feed(piece) for piece in cut(rng, text.encode())] + [lines.finish()]
    assert "".join(parts) == text + "\n"
    assert all(part.endswith("\n") for part in parts if part)


def test_an_endless_line_is_passed_on():
    assert LineBuffer().feed(b"x" * LONGEST_LINE) == "x" * LONGEST_LINE + "\n"


class Heard(list):
    received = printed = list.append

    def hung_up(self, fault):
        self.append(("hung up", fault))


@pytest.fixture
async def link():
    heard = Heard()
    link = ParentSocket(heard)
    yield link, heard
    link.close()
    close_all(link.far_ends)


async def test_a_secret_is_known_before_the_line_that_holds_it(link):
    link, heard = link
    line, output = link.far_ends
    os.write(output, b"first\n")  # So that the loop finds the pipe ready before the socket.
    os.write(line, wire.frame(wire.Tell(Secret("hunter2"))))
    os.write(output, b"hunter2\n")
    await eventually(lambda: len(heard) == 2)
    assert heard == [wire.Tell(Secret("hunter2")), "first\nhunter2\n"]


async def test_a_large_message_waits_for_its_reader_and_not_the_loop(link):
    link, _ = link
    messages = [wire.Answer(1, bytes(8 * 1024 * 1024)), wire.Kill()]
    for message in messages:
        link.send(message)
    frames, found = wire.Frames(wire.ORDERS), []

    def read_both():
        while len(found) < 2:
            found.extend(frames.feed(os.read(link.far_ends[0], wire.CHUNK)))

    await asyncio.to_thread(read_both)
    assert found == messages
