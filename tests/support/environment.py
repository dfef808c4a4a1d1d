"""The variables that every runtime in a test has, and those that it must not inherit."""

import os

# On a busy machine any step may hold the loop for the default of a second. The warning would then
# appear in whichever log or output a test compares, and /health would say "degraded".
PATIENT = {"RUNTIME_BLOCKED_LOOP_WARNING": "600"}


def foreign_variables(*prefixes):
    """The names of the settings of whoever runs the tests, and of others with these prefixes."""
    unwanted = ("RUNTIME_", *prefixes)
    return [name for name in os.environ if name.startswith(unwanted) and name not in PATIENT]


def clean_environment(*prefixes):
    foreign = foreign_variables(*prefixes)
    return {name: text for name, text in os.environ.items() if name not in foreign}
