"""The operations in Airflow's terms, shared by its REST API and by `runtime airflow`.

Everything here calls operations, and none reads the store. `major` is 2 or 3, the version of
Airflow whose names and defaults are meant.
"""
