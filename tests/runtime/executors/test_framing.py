"""The worker protocol under seeded noise: messages survive any cutting, and junk is refused."""

import asyncio
import os
import random

import pytest

from runtime.executors.pool.messages import ORDERS, REPORTS, Done, Kill, Killed, Loaded, Reply
from runtime.processes.framing import CHUNK, LARGE, MARK, BrokenStream, Frames, frame, pieces
from runtime.processes.lines import LONGEST_LINE, LineBuffer
from runtime.processes.messages import Answer, Ask, CommonReport, Exited, SleepUntil, Tell
from runtime.processes.parent_socket import ParentSocket, close_all
from runtime.sdk.protocol import GetXCom, Push, Secret, SetVariable
from runtime.sdk.spec import TriggerSpec
from runtime.sdk.workloads import Deferred, Error, Failed, Rescheduled, Resume, Succeeded, XCom
from tests.support import eventually


def random_report(rng):
    data = rng.randbytes(rng.choice([0, 1, 40, 3 * CHUNK])) + MARK
    text = "".join(rng.choices("a\n\x00é😀", k=rng.randrange(20)))
    outcome = rng.choice(
        [
            Succeeded((XCom(text, data, 3),), skip=(text,)),
            Failed(Error("E", text), retry=False),
            Rescheduled(rng.random()),
            Deferred(TriggerSpec(text, data), Resume(text, data), timeout=1.5),
        ]
    )
    request = rng.choice([GetXCom(text, "k"), SetVariable(text, None), SleepUntil(2.0)])
    return rng.choice(
        [
            Done(outcome, True),
            Ask(rng.randrange(2**40), request),
            Tell(Push(XCom(text, data))),
            Loaded(Error("E", text)),
            Exited(1, -9),
            Killed(),
        ]
    )


def cut(rng, data):
    start = 0
    while start < len(data):
        size = rng.choice([1, 2, 11, 500, CHUNK])
        yield bytes(data[start : start + size])
        start += size


def read(rng, stream, into):
    frames = Frames(REPORTS)
    for piece in cut(rng, stream):
        into.extend(frames.feed(piece))
    return into


def test_messages_survive_any_cutting():
    rng = random.Random(1)
    for _ in range(100):
        reports = [random_report(rng) for _ in range(8)]
        assert read(rng, b"".join(map(frame, reports)), []) == reports


def test_large_values_travel_beside_their_messages_uncopied():
    rng = random.Random(4)
    large = rng.randbytes(LARGE) + MARK
    done = Done(Succeeded((XCom("a", b"small"), XCom("b", large, 3), XCom("c", b""))), True)
    reports = [done, Killed(), Done(Failed(Error("E", ""), xcoms=(XCom("d", large),)), False)]
    sent = [piece for report in reports for piece in pieces(report)]
    assert sum(piece is large for piece in sent) == 2
    assert read(rng, b"".join(sent), []) == reports
    with pytest.raises(BrokenStream):
        read(rng, b"".join(pieces(done)[:-1]) + frame(Killed()), [])


def test_damage_is_refused_and_spares_what_came_before():
    rng = random.Random(2)
    refused = 0
    for _ in range(2000):
        first, damaged, found = random_report(rng), frame(random_report(rng)), []
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(min(len(damaged), 60))
            damaged[at : at + rng.randrange(2)] = rng.randbytes(rng.randrange(3))
        try:
            read(rng, frame(first) + damaged, found)
        except BrokenStream:
            refused += 1
        assert found[0] == first
        assert all(isinstance(report, Reply | CommonReport) for report in found)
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
async def connection():
    heard = Heard()
    connection = ParentSocket(heard, REPORTS)
    yield connection, heard
    connection.close()
    close_all(connection.far_ends)


async def test_a_secret_is_known_before_the_line_that_holds_it(connection):
    connection, heard = connection
    socket, output = connection.far_ends
    os.write(output, b"first\n")  # So that the loop finds the pipe ready before the socket.
    os.write(socket, frame(Tell(Secret("hunter2"))))
    os.write(output, b"hunter2\n")
    await eventually(lambda: len(heard) == 2)
    assert heard == [Tell(Secret("hunter2")), "first\nhunter2\n"]


async def test_a_large_message_waits_for_its_reader_and_not_the_loop(connection):
    connection, _ = connection
    messages = [Answer(1, bytes(8 * 1024 * 1024)), Kill()]
    for message in messages:
        connection.send(message)
    frames, found = Frames(ORDERS), []

    def read_both():
        while len(found) < 2:
            found.extend(frames.feed(os.read(connection.far_ends[0], CHUNK)))

    await asyncio.to_thread(read_both)
    assert found == messages
