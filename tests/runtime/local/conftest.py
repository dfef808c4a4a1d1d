collect_ignore = ["habits", "team"]  # Projects whose tests run in a pytest of their own.
