"""Throwaway Redis, S3 and nginx on loopback, and `runtime` commands in processes of their own."""

import contextlib
import http.client
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time

from tests.support import free_port, require
from tests.support.certificates import certificates
from tests.support.environment import clean_environment


class Program:
    """A process with its output in a file. Leaving the `with` block kills its whole group."""

    def __init__(self, *command, **options):
        self.command, self._options = list(map(str, command)), options
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        print(self.command[:4], self.output[-4000:])
        self._log.close()

    @property
    def output(self):
        return os.pread(self._log.fileno(), 1 << 24, 0).decode(errors="replace")

    @property
    def has_exited(self):
        return self.process.poll() is not None

    def start(self):
        streams = {"stdin": subprocess.DEVNULL, "stdout": self._log, "stderr": self._log}
        self.process = subprocess.Popen(
            self.command, start_new_session=True, **streams, **self._options
        )
        deadline = time.monotonic() + 120
        while not self.is_ready():
            if self.has_exited or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"{self.command} did not start:\n{self.output[-4000:]}")
            time.sleep(0.02)

    def is_ready(self):
        return True

    def kill(self):
        if not self.has_exited:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


class Listener(Program):
    port: int

    def is_ready(self):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 1):
            return True


class Uvicorn(Listener):
    """An example's application. It listens only once it has started."""

    def __init__(self, app, folder, **environment):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        command = sys.executable, "-m", "uvicorn", app, "--port", self.port
        super().__init__(*command, cwd=folder, env=os.environ | environment)


class Redis(Listener):
    """It keeps nothing across a restart."""

    def __init__(self, folder, *options):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        where = "--bind", "127.0.0.1", "--port", self.port, "--dir", folder
        forgetful = "--save", "", "--appendonly", "no"
        super().__init__(require("redis-server"), *where, *forgetful, *options)


class S3(Listener):
    def __init__(self):
        self.port = free_port()
        self.options = {
            "endpoint": f"http://127.0.0.1:{self.port}",
            "access_key_id": "test",
            "secret_access_key": "test",
            "region": "us-east-1",
            "client_options": {"allow_http": True},
        }
        super().__init__(sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", self.port)

    def bucket(self, name):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request("PUT", f"/{name}")
            assert connection.getresponse().status == 200
        return f"s3://{name}"


class TlsProxy(Listener):
    """nginx with its defaults, which buffer answers, in front of a port."""

    def __init__(self, folder, behind):
        self.port, made = free_port(), certificates(folder)
        self.url = f"https://127.0.0.1:{self.port}"
        kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
        (folder / "nginx.conf").write_text(f"""
            daemon off; master_process off; pid nginx.pid;
            events {{}}
            http {{
                access_log off;
                {" ".join(f"{kind}_temp_path {kind};" for kind in kinds)}
                server {{
                    listen 127.0.0.1:{self.port} ssl;
                    ssl_certificate {made.server};
                    ssl_certificate_key {made.key};
                    location / {{ proxy_pass http://127.0.0.1:{behind}; }}
                }}
            }}
        """)
        super().__init__(require("nginx"), "-e", "stderr", "-p", folder, "-c", "nginx.conf")


def runtime_command(*arguments, cwd, **environment):
    """It inherits no setting from whoever runs the tests."""
    return Program(
        sys.executable, "-m", "runtime", *arguments, cwd=cwd, env=clean_environment() | environment
    )
