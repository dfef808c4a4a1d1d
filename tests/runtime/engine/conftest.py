import pytest

from runtime import Runtime
from runtime.testing import VirtualClock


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
