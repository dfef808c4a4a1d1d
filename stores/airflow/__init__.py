"""Airflow's tables, as read-only views of ours, for the queries that its DAGs make."""
