"""What `import airflow` finds in a Python that a task has started, of whatever version."""

import sys

if __name__ == "airflow":
    try:
        from runtime.airflow import children
    except ImportError as error:
        raise ModuleNotFoundError(
            f"{sys.executable} cannot import airflow, since it lacks runtime ({error}), and a "
            "real Airflow would not see this deployment's variables and connections. Install "
            "dag-runtime there, or pass what the code needs as arguments.",
            name="airflow",
        ) from None
    children.join_parent()
elif __name__ == "__main__":  # `python -m airflow`
    import os

    os.execvp("airflow", ["airflow", *sys.argv[1:]])
