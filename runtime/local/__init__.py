"""Runs DAG code in the caller's own process, with no scheduler: for tests and debuggers."""
