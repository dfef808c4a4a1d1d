"""Checks a finished DAG object and turns it into its `DagSpec`."""
