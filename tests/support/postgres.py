"""Throwaway PostgreSQL and PgBouncer servers on loopback."""

import asyncio
import contextlib
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support import free_port, require


def program(name):
    """The newest of Debian's, but the server's from the folder that POSTGRES_BIN names."""
    if (folder := os.environ.get("POSTGRES_BIN")) and name in ("initdb", "postgres"):
        return Path(folder, name)
    return require(name, *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))


def execute(url, *statements):
    """Run statements from plain code, whether or not a loop is running. Returns the last's rows."""
    import asyncpg

    async def run():
        connection = await asyncpg.connect(url, statement_cache_size=0, timeout=30)
        try:
            return [await connection.fetch(statement) for statement in statements][-1]
        finally:
            await connection.close()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, run()).result()


class _Server:
    """A process with a port and a folder of its own. Neither server will run as root."""

    stop_signal = signal.SIGTERM

    def __init__(self):
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="runtime-test-"))
        self.process = None
        self._as_user = {"cwd": self.folder}
        if os.geteuid() == 0:
            user = pwd.getpwnam("nobody")
            os.chown(self.folder, user.pw_uid, user.pw_gid)
            self._as_user |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}

    def url(self, database="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def start(self):
        import asyncpg

        with open(self.folder / "log", "ab") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log, **self._as_user)
        deadline = time.monotonic() + 60
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError, asyncpg.PostgresError):
                execute(self.url(), "SELECT 1")
                return
            time.sleep(0.02)
        raise RuntimeError(f"The server did not start:\n{(self.folder / 'log').read_text()}")

    def stop(self):
        if self.process:
            self.process.send_signal(self.stop_signal)
            self.process.wait()

    def restart(self):
        self.stop()
        self.start()

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)


class PostgresServer(_Server):
    """`stop` is a crash: the next `start` recovers from the log."""

    stop_signal = signal.SIGQUIT

    def __init__(self):
        initdb, postgres = program("initdb"), program("postgres")
        super().__init__()
        data = self.folder / "data"
        options = ["-A", "trust", "-U", "postgres", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run(
            [initdb, "-D", data, *options], check=True, stdout=subprocess.DEVNULL, **self._as_user
        )
        self.command = [postgres, "-D", data, "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        # Tests crash the server but never the machine, so nothing needs to reach the disk.
        self.command += ["-c", "fsync=off", "-c", "shared_buffers=32MB"]
        self._spare, self._is_shared = [], False

    def stop(self):
        if self._is_shared and self.process.poll() is None:
            execute(self.url(), "CHECKPOINT")  # Or a start replays all earlier tests, for minutes.
        super().stop()

    def use_tls(self, certificate, key):
        """Before `start`. The server takes only a key that is its own."""
        for name, source in ("server.crt", certificate), ("server.key", key):
            copy = Path(shutil.copy(source, self.folder / "data" / name))
            copy.chmod(0o600)
            os.chown(copy, self.folder.stat().st_uid, -1)
        self.command += ["-c", "ssl=on"]
        return self

    @contextlib.contextmanager
    def database(self):
        """The name of an empty database. Emptying a used one is quicker than making another."""
        self._is_shared = True
        if self._spare:
            name = self._spare.pop()
            schemas = execute(
                self.url(name),
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
                "WHERE datname = current_database() AND pid <> pg_backend_pid()",
                "SELECT quote_ident(nspname) FROM pg_namespace "
                "WHERE nspname !~ '^(pg_|information_schema)'",
            )
            drops = [f"DROP SCHEMA {schema} CASCADE" for (schema,) in schemas]
            execute(self.url(name), *drops, "CREATE SCHEMA public")
        else:
            name = f"test_{uuid.uuid4().hex[:8]}"  # No other server has it.
            execute(self.url(), f"CREATE DATABASE {name}")
        try:
            yield name
        finally:
            self._spare.append(name)


class PgBouncer(_Server):
    """In transaction mode, and handing each transaction to another session where it can."""

    def __init__(self, postgres):
        program = require("pgbouncer")
        super().__init__()
        (self.folder / "pgbouncer.ini").write_text(
            "[databases]\n"
            f"* = host=127.0.0.1 port={postgres.port} user=postgres\n"
            "[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\nserver_round_robin = 1\n"
        )
        (self.folder / "pgbouncer.ini").chmod(0o644)
        self.command = [program, "pgbouncer.ini"]
