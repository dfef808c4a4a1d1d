"""Reads the metadata database of Airflow 2.7 to 3.4. Nothing here writes to it."""
