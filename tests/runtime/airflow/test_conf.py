"""`conf` answers as Airflow's does: its defaults, under every name that an option has had."""

import pytest

from runtime import airflow
from runtime.airflow.configuration import conf
from runtime.sdk.exceptions import AirflowConfigException
from runtime.sdk.workloads import Source
from tests.runtime.loading.support import write
from tests.surface import options


@pytest.fixture
def use(tmp_path, monkeypatch):
    monkeypatch.delenv("AIRFLOW_HOME", raising=False)

    def use(version, text=""):
        write(tmp_path / "airflow.cfg", text)
        source = Source("", str(tmp_path / "dags"), airflow=version)
        monkeypatch.setattr(airflow, "last_source", source)

    return use


@pytest.mark.parametrize("version", [2, 3])
def test_the_defaults_are_those_of_the_files_version(use, tmp_path, version):
    use(version)
    assert conf.getboolean("scheduler", "catchup_by_default") is (version == 2)
    assert conf.get("logging", "base_log_folder") == f"{tmp_path}/logs"
    assert conf.getint("core", "max_map_length") == 1024
    assert conf.getint("smtp", "SMTP_PORT", fallback=1) == 25
    assert conf.get("logging", "simple_log_format") == "%(asctime)s %(levelname)s - %(message)s"
    assert conf.get("logging", "log_filename_template").startswith("dag_id={{ ti.dag_id }}/")
    assert conf.getjson("dag_processor", "dag_bundle_config_list")[0]["kwargs"] == {}
    assert conf.get("smtp", "smtp_user", fallback="nobody") == "nobody"


def test_an_option_is_found_under_its_old_and_its_new_name(use, monkeypatch):
    use(2, "[core]\ndag_concurrency = 3\n[kubernetes]\nnamespace = old\n[api]\nport = 1")
    assert conf.getint("core", "max_active_tasks_per_dag") == 3
    assert conf.get("kubernetes_executor", "namespace") == "old"
    assert conf.getint("webserver", "web_server_port") == 1
    assert conf.get("core", "logging_level") == "INFO"
    monkeypatch.setenv("AIRFLOW__WEBSERVER__WEB_SERVER_PORT", "2")
    assert conf.getint("api", "port") == 2


def test_a_section_has_defaults_and_settings_with_their_types(use, monkeypatch):
    use(3, "[smtp]\nsmtp_port = 587\n[shop]\ntills = a; b")
    monkeypatch.setenv("AIRFLOW__SMTP__SMTP_USER", "me")
    smtp = conf.getsection("smtp")
    assert (smtp["smtp_port"], smtp["smtp_user"], smtp["smtp_starttls"]) == (587, "me", True)
    assert conf.getlist("shop", "tills", delimiter=";") == ["a", "b"]
    assert conf.has_section("shop") and conf.getsection("farm") is None


class Backend:
    def __init__(self, prefix):
        self.prefix = prefix

    def get_config(self, key):
        return f"{self.prefix}/{key}"


def test_a_secret_setting_may_come_from_a_command_or_the_secrets_backend(use, monkeypatch):
    monkeypatch.setenv("AIRFLOW__CORE__SQL_ALCHEMY_CONN_CMD", "printf 'sqlite:///a b'")
    backend = f'[secrets]\nbackend = {__name__}.Backend\nbackend_kwargs = {{"prefix": "kept"}}\n'
    use(2, backend + "[smtp]\nsmtp_password_secret = mail\n[team]\nbuild_cmd = echo made")
    assert conf.get("database", "sql_alchemy_conn") == "sqlite:///a b"
    assert conf.get("smtp", "smtp_password") == "kept/mail"
    assert not conf.has_option("team", "build")


def test_no_default_stands_in_for_what_cannot_be_read(use):
    use(2, "[celery]\nbroker_url_cmd = false")
    with pytest.raises(AirflowConfigException, match="broker_url_cmd ended with code 1"):
        conf.get("celery", "broker_url")
    for section, key in [("database", "sql_alchemy_conn"), ("core", "fernet_key")]:
        with pytest.raises(AirflowConfigException, match="has no value"):
            conf.get(section, key)
    with pytest.raises(AttributeError, match=r"conf\.set is not supported"):
        conf.set("core", "parallelism", "1")


@pytest.mark.slow
def test_the_table_is_what_the_releases_give():
    assert options.FILE.read_text() == options.generate()
