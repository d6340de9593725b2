"""Finds the tree that a step or an event belongs to, and ends it even if its run raises without a last event."""

import asyncio
import time
from contextvars import ContextVar

from regnexe_core.extend import SessionKey
from regnexe_plugins.otel.tree import Tree

IDLE_SECONDS = 60
"""A run that has had no step under way for this long has raised to a caller whose task lives on."""

# Steps inherit the context of the task that drives them. Several are open when a tool runs an agent of its own.
_open: ContextVar[tuple["Lifetime", ...]] = ContextVar("regnexe_otel", default=())


def find(owner: object, session: SessionKey) -> "Lifetime | None":
    """Return the innermost open `Lifetime` that this middleware made for a session, or None."""
    return next((each for each in reversed(_open.get()) if each.owner is owner and each.session == session), None)


class Lifetime:
    """Make it in the task that drives the run."""

    def __init__(self, owner: object, session: SessionKey, tree: Tree) -> None:
        self.owner: object | None = owner
        self.session, self.tree = session, tree
        self.driver = asyncio.current_task()
        self._steps: set[asyncio.Task[object]] = set()
        self._idle = self._wait_for_steps()
        if self.driver:
            self.driver.add_done_callback(self._driver_ended)
        _open.set((*_still_open(), self))

    def watch_step(self) -> None:
        """Call it in the task of a step."""
        if (task := asyncio.current_task()) and task not in self._steps:
            self._idle.cancel()
            self._steps.add(task)
            task.add_done_callback(self._step_ended)

    def end(self, status: str, fault: BaseException | None = None, at: int | None = None) -> None:
        """Stop watching the run, and end its spans with this status."""
        if self.driver:
            self.driver.remove_done_callback(self._driver_ended)
        self._idle.cancel()
        self.owner = self.driver = None
        self.tree.end(status, fault, at)
        _open.set(_still_open())

    def _wait_for_steps(self) -> asyncio.TimerHandle:
        return asyncio.get_running_loop().call_later(IDLE_SECONDS, self.end, "stopped", None, time.time_ns())

    def _step_ended(self, task: asyncio.Task[object]) -> None:
        self._steps.discard(task)
        if self.driver is None:
            return
        if not task.cancelled() and (fault := task.exception()):
            self.end("error", fault)
        elif task.cancelled() and self.driver.cancelling():
            self.end("cancelled")
        elif not self._steps:
            self._idle = self._wait_for_steps()

    def _driver_ended(self, task: asyncio.Task[object]) -> None:
        if task.cancelled():
            self.end("cancelled")
        elif fault := task.exception():
            self.end("error", fault)
        else:
            self.end("stopped")


def _still_open() -> tuple[Lifetime, ...]:
    return tuple(each for each in _open.get() if each.owner)
