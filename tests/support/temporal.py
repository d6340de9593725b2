"""A real Temporal server on loopback, and real `regnexe worker` processes.

with Temporal() as server, start_worker(tmp_path, "--engine", server.url, "--store", store, "-p", "shop.py") as worker:
    ...
    worker.kill()
"""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from tests.support.command_line import CHECKOUT, COMMAND
from tests.support.serving import until

_numbers = itertools.count(1)


def temporal_missing():
    """Why the tests cannot run, if they cannot."""
    return None if shutil.which("temporal") else "needs Temporal's command line, `temporal`, on PATH"


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class Temporal:
    """`arguments` are added to `temporal server start-dev`."""

    def __init__(self, *arguments):
        self._arguments = arguments

    def __enter__(self):
        self.port, http, metrics = free_ports(3)
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"temporal://{self.address}/default"
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "temporal.log")
        command = ["temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", self.port]
        command += ["--http-port", http, "--metrics-port", metrics, *self._arguments]
        env = {**os.environ, "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                list(map(str, command)), env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        try:
            until(self._ready, seconds=60)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.wait()
        self._folder.cleanup()

    def _ready(self):
        log = self._log.read_text(encoding="utf-8")
        assert self.process.poll() is None, log
        return "Metrics:" in log


class WorkerProcess:
    """`folder` is its working directory, and holds its log."""

    def __init__(self, folder, arguments, env):
        self._log = Path(folder, f"worker-{next(_numbers)}.log")
        env = {**os.environ, "REGNEXE_HOME": str(Path(folder, "home")), "PYTHONPATH": str(CHECKOUT), **(env or {})}
        command = [*COMMAND, "worker", *map(str, arguments)]
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                command, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill()

    @property
    def log(self):
        return self._log.read_text(encoding="utf-8")

    def ready(self):
        assert self.process.poll() is None, self.log
        return "Worker ready" in self.log

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self, how=signal.SIGTERM):
        """Returns the exit status."""
        self.process.send_signal(how)
        return self.process.wait(60)


def start_worker(folder, *arguments, env=None, wait=True):
    """`regnexe worker` with these arguments, once it is ready. `env` is added to this process's environment."""
    worker = WorkerProcess(folder, arguments, env)
    try:
        if wait:
            until(worker.ready, seconds=60)
    except BaseException:
        worker.kill()
        raise
    return worker
