import pytest

from runtime import Runtime
from runtime.engine.blocking_requests import BlockingRequestLoop
from runtime.testing import VirtualClock


@pytest.fixture(autouse=True)
def answers_take_no_time(monkeypatch):
    """However short its patience, a clock does not leave a task that is waiting for the store."""
    under_way, ask, is_working = set(), BlockingRequestLoop.ask, VirtualClock._is_working

    async def noted(*arguments):
        under_way.add(call := object())
        try:
            return await ask(*arguments)
        finally:
            under_way.remove(call)

    monkeypatch.setattr(BlockingRequestLoop, "ask", noted)
    monkeypatch.setattr(VirtualClock, "_is_working", lambda *a: is_working(*a) or bool(under_way))


@pytest.fixture
def clock():
    """Tasks here are async, so one that is not done at once is waiting for the test."""
    return VirtualClock("2030-01-01T00:00:00Z", patience=0.3)


@pytest.fixture
def start(db, clock):
    """Makes a runtime on the test's database and virtual clock."""

    def make(*dags, **settings):
        return Runtime(db, dags, clock=clock, **{"shutdown_grace": 0} | settings)

    return make


@pytest.fixture
def patient(clock):
    """For tests that hold no task while they move the clock, so that it never leaves one behind."""
    clock.patience = 60
