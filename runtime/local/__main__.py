"""`python -m runtime.local FILE` or `-m MODULE`: as `python`, but `import airflow` means ours."""

import os
import runpy
import sys

from runtime.local import project


def main(words: list[str]) -> None:
    is_module = words[:1] == ["-m"]
    sys.argv = words[is_module:]
    if not sys.argv or not (is_module or os.path.isfile(sys.argv[0])):
        sys.exit("Give a Python file, or -m and a module, as in: python -m runtime.local dags/a.py")
    if is_module:
        project.activate(project.find(os.getcwd()))
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        file = os.path.abspath(sys.argv[0])
        sys.path.insert(0, os.path.dirname(file))
        project.activate(project.around(file))
        runpy.run_path(file, run_name="__main__")


main(sys.argv[1:])
