"""Writes `runtime/airflow/options.txt` from Airflow's releases: names and defaults, and no prose.

`runtime.airflow.options` describes the format.
"""

import ast
import json
from collections import defaultdict
from configparser import ConfigParser

import yaml

from tests.surface import packages

FILE = packages.REPOSITORY / "runtime/airflow/options.txt"

_LEFT_OUT = {("database", "sql_alchemy_conn")}
"""With the default, a task would open an empty database and take it for Airflow's."""


def _defaults(release):
    """Each as `conf.get` gives it. None stands for no default, and for a key made at random."""
    templates = release / "airflow/config_templates"
    of_providers = ConfigParser()
    of_providers.read(templates / "provider_config_fallback_defaults.cfg")
    for section in of_providers.sections():
        yield from ((section, key, value) for key, value in of_providers.items(section))
    for section, declared in yaml.safe_load((templates / "config.yml").read_text()).items():
        for key, option in declared["options"].items():
            value = option["default"]
            if value and not option.get("is_template"):
                try:
                    value = value.format(AIRFLOW_HOME="{AIRFLOW_HOME}")
                except KeyError:
                    value = None
            yield section, key, value and value.replace("%%", "%")


def _renamings(release):
    """Pairs of an option's new name and its old one."""
    for path in ("configuration.py", "_shared/configuration/parser.py"):
        file = release / "airflow" / path
        for node in ast.walk(ast.parse(file.read_text() if file.exists() else "")):
            if isinstance(node, ast.AnnAssign) and ast.unparse(node.target) == "deprecated_options":
                yield from ((new, old[:2]) for new, old in ast.literal_eval(node.value).items())


def generate():
    options = defaultdict(dict)
    for version in packages.RELEASES:
        release = packages.release(version)
        for section, key, value in _defaults(release):
            if value is not None and (section, key) not in _LEFT_OUT:
                options[section, key][version[0]] = value
        for new, old in _renamings(release):
            options[old]["now"] = " ".join(new)
    lines = []
    for (section, key), facts in sorted(options.items()):
        if renamed := facts.pop("now", None):
            lines.append(f"{section} {key} > {renamed}")
        if facts:
            values = list(dict.fromkeys(facts[major] for major in sorted(facts)))
            lines.append(f"{section} {key} = {json.dumps(values)}")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    FILE.write_text(generate(), encoding="utf-8")
