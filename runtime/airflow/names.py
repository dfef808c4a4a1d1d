"""The one table that says what each of Airflow's names means here."""

MODULES: dict[str, dict[str, str]] = {}
UNSUPPORTED: dict[str, str] = {}
