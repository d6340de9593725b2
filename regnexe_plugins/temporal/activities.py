"""`plan` and `perform` as activities."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from regnexe_core import SessionError
from regnexe_core.extend import SessionKey, UnreadableJournal, Worker
from regnexe_plugins.temporal.workflow import MAX_STEPS_AT_ONCE, PERFORM, PLAN

HEARTBEAT_SECONDS = 1
ATTEMPTS_AT_A_BUG = 5

logger = logging.getLogger("regnexe.temporal")
T = TypeVar("T")


class Activities:
    """A step is a task of its own, which outlives its activity.

    Temporal cancels an activity when a heartbeat is late or the workflow continues as new. Neither is a reason to
    leave a tool's outcome unknown. A run's own cancellation reaches the step through the journal.
    """

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._steps: dict[tuple[SessionKey, str], asyncio.Task[None]] = {}

    @activity.defn(name=PLAN)
    async def plan(self, key: list[str]) -> list[str]:
        session = SessionKey(*key)
        with _only_our_words(session):
            planning = asyncio.create_task(self._worker.plan(session))
            try:
                return (await _with_heartbeats(planning))[:MAX_STEPS_AT_ONCE]
            finally:
                planning.cancel()

    @activity.defn(name=PERFORM)
    async def perform(self, key: list[str], step: str) -> None:
        session = SessionKey(*key)
        if (session, step) not in self._steps:
            task = self._steps[session, step] = asyncio.create_task(self._worker.perform(session, step))
            task.add_done_callback(lambda _: self._forget(session, step))
        with _only_our_words(session):
            await _with_heartbeats(self._steps[session, step])

    async def finish(self) -> None:
        """Return when no step is running."""
        while self._steps:
            await asyncio.wait(self._steps.values())

    async def cancel(self) -> None:
        for task in self._steps.values():
            task.cancel()
        await self.finish()

    def _forget(self, session: SessionKey, step: str) -> None:
        task = self._steps.pop((session, step))
        if not task.cancelled():
            task.exception()  # If no activity awaits it, the step's next attempt reports a fault that lasts.


async def _with_heartbeats(task: asyncio.Task[T]) -> T:
    while not task.done():
        await asyncio.wait([task], timeout=HEARTBEAT_SECONDS)
        if not task.done():
            activity.heartbeat()
    if task.cancelled():
        raise _failure("The worker stopped.", retry=True)
    return task.result()


@contextmanager
def _only_our_words(session: SessionKey) -> Iterator[None]:
    """An error's text may quote the journal, so it goes to the worker's log, and the history gets a fixed one."""
    try:
        yield
    except ApplicationError:
        raise
    except UnreadableJournal as error:
        logger.error("Session %r cannot run: %s", session.session_id, error)
        raise _failure("Its journal is damaged, or newer than the worker's Regnexe.", retry=False) from None
    except SessionError as error:
        logger.warning("Session %r will be tried again: %s", session.session_id, error)
        raise _failure("The worker could not read or write the journal.", retry=True) from None
    except Exception as error:
        logger.exception("Session %r met an unexpected error.", session.session_id)
        retry = activity.info().attempt < ATTEMPTS_AT_A_BUG
        raise _failure(f"The worker met an unexpected {type(error).__name__}.", retry=retry) from None


def _failure(message: str, *, retry: bool) -> ApplicationError:
    # "Benign" only keeps the SDK from logging a second time what we have logged.
    return ApplicationError(message, non_retryable=not retry, category=ApplicationErrorCategory.BENIGN)
