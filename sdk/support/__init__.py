"""Small helpers that know nothing of DAGs."""
