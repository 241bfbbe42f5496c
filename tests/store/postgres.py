"""A private PostgreSQL server on loopback."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.support import require_resource, wait_until


def find_binary_directory():
    # Debian keeps the server's programs off PATH.
    on_path = shutil.which("initdb")
    candidates = [Path(on_path)] if on_path else Path("/usr/lib/postgresql").glob("*/bin/initdb")
    initdb = max(candidates, default=None)
    require_resource(initdb, "a PostgreSQL server")
    return initdb.resolve().parent


class PostgresServer:
    password = "correct-horse-battery"

    def __init__(self):
        self._binary_directory = find_binary_directory()
        self._database_numbers = itertools.count()
        self._process = None
        self._directory = Path(tempfile.mkdtemp(prefix="streamverify-postgres-"))
        (self._directory / "password").write_text(self.password)
        # PostgreSQL refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        if self._user:
            for path in (self._directory, self._directory / "password"):
                shutil.chown(path, self._user)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        options = "-U tester --pwfile password --auth scram-sha-256 -E UTF8 --no-locale --no-sync"
        assert self._spawn("initdb", "-D", "data", *options.split()).wait() == 0, self._read_log()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.kill()
        shutil.rmtree(self._directory)

    def start(self):
        # Without fsync, commits still survive a crash of the server, though not of the host.
        options = f"-D data -p {self.port} -h 127.0.0.1 -c unix_socket_directories= -c fsync=off"
        self._process = self._spawn("postgres", *options.split())
        wait_until(self._is_ready)

    def kill(self):
        """Stop without a checkpoint, so that the next start runs crash recovery."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def create_database(self):
        """Create an empty database, and return its URL."""
        name = f"test_{next(self._database_numbers)}"
        with psycopg.connect(self.get_url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.get_url(name)

    def get_url(self, database):
        return f"postgresql://tester:{self.password}@127.0.0.1:{self.port}/{database}"

    def _spawn(self, program, *arguments):
        with (self._directory / "log").open("a") as log:
            command = [self._binary_directory / program, *arguments]
            return subprocess.Popen(
                command, cwd=self._directory, user=self._user, stdout=log, stderr=log
            )

    def _read_log(self):
        return (self._directory / "log").read_text()

    def _is_ready(self):
        assert self._process.poll() is None, self._read_log()
        try:
            psycopg.connect(self.get_url("postgres")).close()
        except psycopg.OperationalError:
            return False
        return True
