"""Imports the operators, sensors, hooks and triggers of the most used providers against us.

The libraries that they drive are not installed: a mock answers for each. It fails if a module
does not import because a name of `airflow` is missing or refused. Other failures, which a mock or
an absent provider causes, are only listed.
"""

import importlib
import re
import subprocess
import sys
import traceback
import warnings
from importlib.machinery import ModuleSpec
from unittest.mock import MagicMock

from runtime.airflow import finder
from runtime.airflow.refused import Unsupported
from runtime.sdk.support.semantics import BY_AIRFLOW_VERSION, current_semantics
from tests.surface import packages

_WANTED = re.compile(r"airflow\.providers\..*\.(operators|sensors|hooks|triggers|transfers)\.")


class Anything(type):
    """A class of an absent library, whose members are such classes too."""

    def __getattr__(cls, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return Anything(name, (Exception,), {})

    def __call__(cls, *args, **kwargs):
        return args[0] if len(args) == 1 and callable(args[0]) else MagicMock()

    def __getitem__(cls, key):
        return cls

    def __iter__(cls):
        return iter(())

    def __get_pydantic_core_schema__(cls, source, handler):
        return {"type": "any"}

    def __ge__(cls, version):
        return True


class AbsentLibraries:
    """Answers the imports of providers that nothing else does."""

    def __init__(self, folder):
        self.folder = str(folder)

    def find_spec(self, name, path=None, target=None):
        frame = sys._getframe(1)
        while "importlib" in frame.f_code.co_filename:
            frame = frame.f_back
        is_wanted = frame.f_code.co_filename.startswith(self.folder)
        if is_wanted and not name.startswith("airflow"):
            return ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        module.__version__ = "99.0.0"
        module.__getattr__ = lambda name: Anything.__getattr__(module, name)


def check(date):
    folder = packages.providers(date)
    sys.path.insert(0, str(folder))
    sys.meta_path.append(AbsentLibraries(folder))
    finder.install()
    current_semantics.set(BY_AIRFLOW_VERSION[3])
    warnings.simplefilter("ignore")
    files = sorted(folder.glob("airflow/**/[!_]*.py"))
    names = [".".join(file.relative_to(folder).with_suffix("").parts) for file in files]
    names = [*filter(_WANTED.match, names), *packages.ADD_ONS.values()]
    ours, others = set(), []
    for name in names:
        try:
            importlib.import_module(name)
        except Exception as error:
            if isinstance(error, Unsupported) or "no version of Airflow" in str(error):
                ours.add(str(error))
            others.append(f"{name}: {traceback.format_exception_only(error)[-1].strip()}")
    print(f"{date}: {len(names) - len(others)} of {len(names)} modules import.")
    print(*others, *(f"MISSING {each}" for each in sorted(ours)), sep="\n")
    return len(ours)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        sys.exit(min(check(sys.argv[1]), 1))
    command = sys.executable, "-m", __spec__.name
    sys.exit(max(subprocess.run([*command, date]).returncode for date in packages.PROVIDERS))
