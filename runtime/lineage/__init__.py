"""What depends on what, across DAGs and through time."""
