"""The thread that does all of a store's work, so that no event loop waits for a lock or for the disk."""

import asyncio
import os
import sqlite3
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from regnexe_core.concurrency.forks import on_fork
from regnexe_core.errors import StoreError
from regnexe_core.stores.sqlite.database import BUSY_SECONDS, connect, is_busy

POLL_SECONDS = 0.05
IDLE_SECONDS = 5


@dataclass(eq=False)
class Job:
    """Work for the thread. A write may be rolled back and done again. A watch is repeated until it returns true."""

    kind: Literal["read", "write", "durable write", "watch", "close"]
    work: Callable[[sqlite3.Connection], Any] = lambda db: None
    future: Future[Any] = field(default_factory=Future)
    seen: object = None
    """The version of the database that a watch last looked at."""

    def start(self) -> bool:
        """Make the job impossible to cancel. Return False if it has been cancelled already."""
        return self.future.running() or self.future.set_running_or_notify_cancel()


class DatabaseThread:
    """Commits the writes that have queued up as one transaction. When idle it keeps no thread and no open file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._db: sqlite3.Connection | None = None
        self._connections = 0
        self._reset()
        on_fork(self, DatabaseThread._reset, before=DatabaseThread._pause, in_parent=DatabaseThread._go_on)

    def _pause(self) -> None:
        # A child that inherits an open database believes that it has the parent's locks, and can corrupt the file.
        self._in_use.acquire()
        self._disconnect()

    def _go_on(self) -> None:
        self._in_use.release()

    def _reset(self) -> None:
        self._in_use = threading.Lock()
        self._news = threading.Condition()
        self._queue: list[Job] = []
        self._watches: list[Job] = []
        self._next_poll = 0.0
        self._running = False

    async def do(self, job: Job) -> Any:
        """Return the result of a job's work. Raises `StoreError` if the database fails."""
        return await asyncio.wrap_future(self.submit(job))

    async def select(self, query: str, *values: object) -> list[Any]:
        """Return the rows of a query."""
        return list(await self.do(Job("read", lambda db: db.execute(query, values).fetchall())))

    def submit(self, job: Job) -> Future[Any]:
        """Queue a job, and return its future."""
        with self._news:
            if not self._running and job.kind == "close":
                job.future.set_result(None)
                return job.future
            if not self._running:
                threading.Thread(target=self._run, name="regnexe-sqlite", daemon=True).start()
                self._running = True
            self._queue.append(job)
            self._news.notify()
        return job.future

    def _run(self) -> None:
        while True:
            with self._news:
                if not self._queue:
                    self._news.wait(POLL_SECONDS if self._watches else IDLE_SECONDS)
                jobs, self._queue = self._queue, []
            with self._in_use:
                self._serve(jobs)
            with self._news:
                if not (self._db or self._queue or self._watches):
                    self._running = False
                    return

    def _serve(self, jobs: list[Job]) -> None:
        self._watches += [job for job in jobs if job.kind == "watch"]
        for job in jobs:
            if job.kind == "read" and job.start():
                self._read(job)
        if writes := [job for job in jobs if job.kind in ("write", "durable write") and job.start()]:
            self._write(writes)
        if self._watches and time.monotonic() >= self._next_poll:
            self._poll()
        closings = [job for job in jobs if job.kind == "close"]
        if closings or not (jobs or self._watches):
            self._disconnect()
        for job in filter(Job.start, closings):
            job.future.set_result(None)

    def _read(self, job: Job) -> None:
        try:
            job.future.set_result(job.work(self._connection()))
        except Exception as error:
            self._fail([job], error)

    def _write(self, jobs: list[Job]) -> None:
        try:
            results = self._commit(jobs)
        except Exception as error:
            if len(jobs) == 1 or is_busy(error):
                self._fail(jobs, error)
            else:  # One session's fault must not fail the others.
                self._write(jobs[: len(jobs) // 2])
                self._write(jobs[len(jobs) // 2 :])
        else:
            for job, result in zip(jobs, results, strict=True):
                job.future.set_result(result)

    def _commit(self, jobs: list[Job]) -> list[Any]:
        db = self._connection()
        durable = any(job.kind == "durable write" for job in jobs)
        db.execute("PRAGMA synchronous = FULL" if durable else "PRAGMA synchronous = NORMAL")
        with db:
            db.execute("BEGIN IMMEDIATE")
            return [job.work(db) for job in jobs]

    def _poll(self) -> None:
        try:
            db = self._connection()
            version = (self._connections, db.total_changes, db.execute("PRAGMA data_version").fetchone())
            for job in self._watches:
                if job.seen != version and not job.future.done() and job.work(db) and job.start():
                    job.future.set_result(None)
                job.seen = version
            self._watches = [job for job in self._watches if not job.future.done()]
        except Exception as error:
            self._fail([job for job in self._watches if not job.future.done() and job.start()], error)
            self._watches = []
        self._next_poll = time.monotonic() + POLL_SECONDS

    def _fail(self, jobs: list[Job], error: Exception) -> None:
        for job in jobs:
            job.future.set_exception(self._explain(error))

    def _explain(self, error: Exception) -> Exception:
        if not isinstance(error, sqlite3.Error | OSError):
            return error
        if is_busy(error):
            advice = f"Another process has kept it locked for {BUSY_SECONDS} seconds: end its transaction."
        elif type(error) is sqlite3.DatabaseError:
            advice = "It is damaged or is not a Regnexe store: restore it from a backup, or use another file."
        else:
            advice = "Check that the path names a file, that you may write there and that the disk has room."
        failure = StoreError(f"The store {self.path} failed: {error}. {advice}")
        failure.__cause__ = error
        return failure

    def _connection(self) -> sqlite3.Connection:
        if self._db is None:
            self.path = Path(os.path.realpath(self.path))  # All the links to a database must share its claims.
            self._db = connect(self.path)
            self._connections += 1
        return self._db

    def _disconnect(self) -> None:
        db, self._db = self._db, None
        if db:
            db.close()
