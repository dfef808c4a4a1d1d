"""Runs a real Airflow's scheduler on a folder, on loopback and with telemetry off."""

import contextlib
import os
import signal
import socket
import subprocess
import time

from tests.support import free_port

FERNET_KEY = "YWRvcHRpb24tdGVzdHMta2V5LW9mLTMyLWJ5dGVzISE="
PATIENCE = 900

# On a busy machine, each of these would have Airflow fail or repeat a task.
TIME_LIMITS = (
    "CORE__DAGBAG_IMPORT_TIMEOUT",
    "CORE__DAG_FILE_PROCESSOR_TIMEOUT",
    "EXECUTION_API__JWT_EXPIRATION_TIME",
    "SCHEDULER__SCHEDULER_HEALTH_CHECK_THRESHOLD",
    "SCHEDULER__TASK_QUEUED_TIMEOUT",
    "WORKERS__EXECUTION_API_TIMEOUT",
    "WORKERS__MAX_FAILED_HEARTBEATS",
)
NAMED_BY_VERSION = {
    2: ("SCHEDULER__SCHEDULER_ZOMBIE_TASK_THRESHOLD", "SCHEDULER__MIN_FILE_PROCESS_INTERVAL"),
    3: ("SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT",),
}


def kill_session(leader):
    """An orderly stop takes long, and Airflow's processes make groups of their own."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(ProcessLookupError):
            if os.getsid(pid) == leader:
                os.kill(pid, signal.SIGKILL)


class RealAirflow:
    """Owns one Airflow's home, database and processes."""

    def __init__(self, environment, major, home, url):
        self._bin, self._major, self._home = environment / "bin", major, home
        if url.startswith("sqlite"):
            url += f"?timeout={PATIENCE}"  # For its lock, which two of Airflow's processes want.
        settings = {
            "DATABASE__SQL_ALCHEMY_CONN": url,
            "CORE__EXECUTOR": "LocalExecutor",
            "CORE__PARALLELISM": "3",
            "CORE__LOAD_EXAMPLES": "False",
            "CORE__FERNET_KEY": FERNET_KEY,
            "CORE__DAGS_ARE_PAUSED_AT_CREATION": "False",
            "API_AUTH__JWT_SECRET": FERNET_KEY * 2,
            "SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "0.3",
            "SCHEDULER__SCHEDULE_AFTER_TASK_EXECUTION": "False",
            "USAGE_DATA_COLLECTION__ENABLED": "False",
        } | dict.fromkeys((*TIME_LIMITS, *NAMED_BY_VERSION[major]), str(PATIENCE))
        self._variables = (
            os.environ
            | {f"AIRFLOW__{name}": value for name, value in settings.items()}
            | {"AIRFLOW_HOME": str(home), "SCARF_ANALYTICS": "false", "DO_NOT_TRACK": "1"}
            | {"PATH": f"{self._bin}{os.pathsep}{os.environ['PATH']}"}
        )
        self._processes = []

    def prepare(self):
        """In one process, since each start of Airflow's command takes seconds."""
        commands = [
            "db migrate",
            "dags reserialize",
            "dags pause paused",
            "variables set region north",
            "connections add shop --conn-uri postgres://ann:opensesame@127.0.0.1:5/shop?a=b",
        ]
        program = (
            "from airflow.cli.cli_parser import get_parser\n"
            f"for line in {commands!r}:\n"
            "    arguments = get_parser().parse_args(line.split())\n"
            "    arguments.func(arguments)\n"
        )
        done = subprocess.run(
            [self._bin / "python", "-c", program],
            env=self._variables,
            cwd=self._home,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr

    @contextlib.contextmanager
    def scheduling(self):
        try:
            if self._major == 3:
                port = free_port()  # Only now, as it is kept for a minute.
                self._variables |= {
                    "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"http://127.0.0.1:{port}/execution/",
                    "AIRFLOW__API__BASE_URL": f"http://127.0.0.1:{port}",
                }
                address = "--host", "127.0.0.1", "--port", str(port)
                self._start("api-server", "--apps", "execution", "--workers", "1", *address)
                self.wait_until(lambda: is_listening(port))
            self._start("scheduler", "--skip-serve-logs")
            yield
        finally:
            while self._processes:
                process = self._processes.pop()
                kill_session(process.pid)
                process.wait()

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            is_alive = all(process.poll() is None for process in self._processes)
            assert is_alive and time.monotonic() < deadline, self._output()
            time.sleep(0.3)

    def _output(self):
        return (self._home / "output.txt").read_text()[-6000:]

    def _start(self, *words):
        with (self._home / "output.txt").open("a") as output:
            process = subprocess.Popen(
                [self._bin / "airflow", *words],
                env=self._variables,
                cwd=self._home,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self._processes.append(process)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
