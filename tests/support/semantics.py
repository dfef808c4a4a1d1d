"""Lets a test's own DAG take one of the rules of Airflow's files."""

from contextlib import contextmanager

from msgspec.structs import replace

from runtime.sdk.support.semantics import NATIVE, current_semantics


@contextmanager
def semantics(**flags):
    token = current_semantics.set(replace(NATIVE, **flags))
    try:
        yield
    finally:
        current_semantics.reset(token)
