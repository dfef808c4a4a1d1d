"""Puts in force the defaults under which a DAG is built and compiled: ours, or Airflow's."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from runtime.sdk.support.semantics import Semantics, current_semantics
from runtime.sdk.workloads import Source


@contextmanager
def semantics_of(source: Source) -> Iterator[None]:
    if source.airflow:
        from runtime.airflow import semantics_for

        token = current_semantics.set(semantics_for(source))
    else:
        token = current_semantics.set(Semantics(timezone=source.timezone))
    try:
        yield
    finally:
        current_semantics.reset(token)
