import signal
import socket
from pathlib import Path

import httpx
import pytest

from tests.support.postgres import PostgresServer

pytestmark = pytest.mark.slow

GATED = """
    import asyncio, pathlib
    from runtime.sdk import DAG, task

    with DAG("gated", schedule="@once"):
        @task
        async def work():
            pathlib.Path("began").touch()
            while not pathlib.Path("go").exists():
                await asyncio.sleep(0.02)
        work()
"""


def get(server, path):
    return httpx.get(server.address + path, trust_env=False, timeout=60)


def test_http_answers_while_a_file_is_still_loading(child, tmp_path, write):
    write("dags/stuck.py", "import time\nfrom runtime.sdk import DAG\ntime.sleep(600)\n")
    with child(tmp_path, "serve", "--port", 0, env={"RUNTIME_IMPORT_TIMEOUT": "600"}) as server:
        assert get(server, "/api/v1/dags").status_code == 401
        server.signal(signal.SIGINT)
        assert server.result().code == 0


@pytest.mark.parametrize("is_hurried", [False, True])
def test_a_signal_drains_and_a_second_one_hurries(cli, child, tmp_path, write, is_hurried):
    write("dags/gated.py", GATED)
    with child(tmp_path, "serve", "--port", 0, env={"RUNTIME_SHUTDOWN_GRACE": "600"}) as server:
        server.until(Path("began").exists)
        server.signal()
        server.until_said("Stopping")
        assert get(server, "/health").json()["leader"] == "here"
        server.signal() if is_hurried else Path("go").touch()
        assert server.result().code == 0
    (task,) = cli("tasks", "list", "gated", "--json").json
    assert (task["state"] == "success") is not is_hurried
    assert task["state"] not in ("running", "failed")


def test_a_busy_port_is_refused(command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = command("serve", "--port", port, code=2)
    assert str(port) in result.err
    assert "Traceback" not in result.err


def test_a_fatal_error_ends_it_with_a_failure(child, tmp_path, write):
    text = """
        import pathlib, sys
        from runtime import cli
        from runtime.stores.lease import Lease

        async def renew(self):
            if pathlib.Path("break").exists():
                raise ZeroDivisionError("a bug")

        Lease.renew = renew
        sys.exit(cli.main())
    """
    program, env = [write("faulty.py", text)], {"RUNTIME_LEASE_DURATION": "4"}
    with child(tmp_path, "serve", "--port", 0, program=program, env=env) as server:
        server.until_said("Sign in")
        Path("break").touch()
        result = server.result()
    assert result.code == 1
    assert "ZeroDivisionError: a bug" in result.err


def test_a_mistyped_folder_is_refused(cli):
    assert "no DAG file or folder" in cli("serve", "dgas", code=2).err
    assert not Path(".runtime").exists()


def test_it_waits_for_a_database_that_is_restarting(child, tmp_path):
    with PostgresServer() as postgres:
        postgres.stop()
        with child(tmp_path, "serve", "--port", 0, "--db", postgres.url()) as server:
            server.until_said("Waiting for the database")
            postgres.start()
            server.until_said("Sign in")


def test_it_gives_up_on_a_database_that_stays_away(command, write):
    text = "from runtime.cli import main, serve\nserve.DATABASE_WAIT = 0\nraise SystemExit(main())"
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"postgresql://127.0.0.1:{deaf.getsockname()[1]}/db"
        result = command("serve", "--db", url, program=[write("hasty.py", text)], code=2)
    assert f"Error: {url} cannot be used now" in result.err
