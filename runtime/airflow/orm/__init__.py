"""Airflow's database models and sessions, over the task protocol.

Only `dialect` and `mapped` import SQLAlchemy, and only a file's first query imports those.
"""
