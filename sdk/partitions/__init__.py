"""Partitions: keys that name a slice of an asset, and how one DAG's keys become another's."""
