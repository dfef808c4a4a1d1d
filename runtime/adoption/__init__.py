"""Copies Airflow's state into our store, and compares what we would do with what Airflow did."""
