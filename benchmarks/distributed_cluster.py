"""The workers and the client of one part of distributed.py, with a database and a task queue of their own."""

import asyncio
import os
import time
from pathlib import Path

import distributed_shop

from tests.support.crashes import shop_builder
from tests.support.postgres import sql
from tests.support.serving import until
from tests.support.temporal import start_worker


class Cluster:
    def __init__(self, folder, postgres, temporal, task_queue):
        self.folder, self.postgres, self._temporal = folder, postgres, temporal
        self.store, self.engine = postgres.new_database(), f"{temporal.url}?task_queue={task_queue}"
        self.workers = []

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for worker in self.workers:
            worker.kill()

    async def scale(self, count, *arguments):
        """Start workers until there are so many, and wait until they are ready."""
        arguments = "--store", self.store, "--engine", self.engine, "-m", distributed_shop.MODEL, *arguments
        env = {"PYTHONPATH": os.environ["PYTHONPATH"]}
        while len(self.workers) < count:
            self.workers.append(start_worker(self.folder, *arguments, env=env, wait=False))
        await asyncio.to_thread(until, lambda: all(worker.ready() for worker in self.workers), seconds=60)

    def cpu_seconds(self):
        ((pid_file,),) = sql(self.store, "SELECT pg_read_file('postmaster.pid')")
        return {
            "the workers": sum(_cpu_seconds(worker.process.pid) for worker in self.workers),
            "the client": time.process_time(),
            "PostgreSQL": _cpu_seconds(pid_file.split()[0]),
            "Temporal": _cpu_seconds(self._temporal.process.pid),
        }

    def stored_bytes(self):
        tables = "pg_total_relation_size('regnexe.records') + pg_total_relation_size('regnexe.sessions')"
        return sql(self.store, f"SELECT {tables}")[0][0]


def _cpu_seconds(pid):
    """Of a process and its children, living or not."""
    ticks = sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]))
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return ticks / os.sysconf("SC_CLK_TCK") + sum(map(_cpu_seconds, children))


def agent_on(store, engine, listener=None):
    builder = shop_builder(distributed_shop.shop, store).with_plugin(distributed_shop.Clock)
    builder.with_hooks(distributed_shop).with_model(distributed_shop.MODEL)
    if engine:
        builder.with_engine(engine)
    if listener:
        builder.with_event_listener(listener)
    return builder.build()
