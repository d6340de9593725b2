"""A scratch PostgreSQL cluster on a free loopback port."""

import os
import shutil
import socket
import subprocess
import tempfile
from importlib.util import find_spec
from pathlib import Path

PASSWORD = "scratch-cluster-password"
_OWNER = "postgres" if os.geteuid() == 0 else None  # The server refuses to run as root.


def postgres_programs():
    found = shutil.which("pg_ctl") or max(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), default=None)
    return found and Path(found).resolve().parent


def postgres_missing():
    if not find_spec("psycopg"):
        return "needs the postgres extra"
    return None if postgres_programs() else "needs PostgreSQL's server programs, such as Debian's postgresql"


class Postgres:
    def __init__(self, *, fsync=True):
        """Without `fsync`, commits are faster, and outlive a crash of the server though not of the machine."""
        self._fsync = fsync

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="regnexe-postgres-", dir="/tmp"))
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = self._url("postgres")
        try:
            self._create()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop("immediate")
        shutil.rmtree(self._folder)

    def start(self):
        self._run("pg_ctl", "start", "--wait", "--log=log")

    def stop(self, mode="fast"):
        """The mode "immediate" is a crash: the next start recovers from the write-ahead log."""
        if (self._folder / "data/postmaster.pid").exists():
            self._run("pg_ctl", "stop", "--wait", f"--mode={mode}")

    def restart(self, mode="fast"):
        self.stop(mode)
        self.start()

    def new_database(self):
        name = f"test_{os.urandom(6).hex()}"
        sql(self.url, f"CREATE DATABASE {name}")
        return self._url(name)

    def _url(self, database):
        return f"postgresql://regnexe:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def _create(self):
        (self._folder / "password").write_text(PASSWORD)
        if _OWNER:
            for path in (self._folder, self._folder / "password"):
                shutil.chown(path, _OWNER)
        access = ("--username=regnexe", "--pwfile=password", "--auth=scram-sha-256")
        self._run("initdb", *access, "--no-sync", "--no-locale", "--encoding=UTF8")
        with (self._folder / "data/postgresql.conf").open("a") as settings:
            settings.write(f"listen_addresses = '127.0.0.1'\nport = {self.port}\nunix_socket_directories = ''\n")
            settings.write(f"fsync = {self._fsync}\n")

    def _run(self, program, *arguments):
        command = [postgres_programs() / program, "--pgdata=data", *arguments]
        done = subprocess.run(command, cwd=self._folder, user=_OWNER, capture_output=True, text=True, timeout=90)
        log = self._folder / "log"
        assert done.returncode == 0, done.stderr + (log.read_text()[-2000:] if log.exists() else "")


def sql(url, statement):
    """The rows of one statement, if it has any."""
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None
