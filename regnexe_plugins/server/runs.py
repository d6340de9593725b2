"""Keeps runs as background tasks, which outlive their connections. A route takes `runs: ServerRuns`."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated
from weakref import WeakValueDictionary

from fastapi import Depends, HTTPException, Request

from regnexe_core import AgentResult, Decision, DirectCall, Event, RegnexeAgent, RegnexeError, Session, SessionError
from regnexe_core.extend import Message
from regnexe_plugins.server.streams import Streams, first_event

logger = logging.getLogger("regnexe")
RETRY = {"Retry-After": "1"}
REPEAT_SECONDS = 1
"""How long repeated decisions, which record nothing, are given to be refused."""

Operation = Callable[[], Awaitable[AgentResult]]


@dataclass(frozen=True)
class Run:
    """A run that has started. Its events are those of `session` past the position `after`."""

    session: Session
    after: int
    _task: asyncio.Task[AgentResult]

    async def result(self) -> AgentResult:
        """Wait for its end. Cancelling the wait does not cancel the run."""
        await asyncio.wait([self._task])
        return self._task.result()


class Runs:
    """`start`, `resume` and `decide` return once the journal has it, and raise what refused it, or 429 or 503."""

    def __init__(self, agent: RegnexeAgent, app_id: str, max_runs: int, drain_seconds: float) -> None:
        self.agent, self.app_id = agent, app_id
        self._max_runs, self._drain_seconds = max_runs, drain_seconds
        self._tasks: set[asyncio.Task[AgentResult]] = set()
        self._turns = WeakValueDictionary[tuple[str, str], asyncio.Lock]()
        self._streams = Streams()
        self._recovery: asyncio.Task[None] | None = None
        self._draining = False

    def session(self, user_id: str, session_id: str | None = None) -> Session:
        """One of this user's sessions, or a new one."""
        return self.agent.create_session(self.app_id, user_id, session_id)

    async def start(self, session: Session, goal: str | DirectCall, history: Sequence[Message] = ()) -> Run:
        def is_start(event: Event) -> bool:  # And not that of a rival goal from another process.
            is_ours = isinstance(goal, DirectCall) or event.data.get("task") == goal
            return event.type == "run_started" and not event.path and is_ours

        return await self._launch(session, lambda: session.ainvoke(goal, history=history), is_start)

    async def resume(self, session: Session) -> Run:
        return await self._launch(session, session.aresume, lambda event: event.type == "run_resumed")

    async def decide(self, session: Session, decisions: Sequence[tuple[str, Decision]]) -> Run:
        """Each decision comes with the id of its approval."""
        new = {id for id, _ in decisions} & {approval.id for approval in await session.apending()}
        return await self._launch(
            session,
            lambda: session.aresume([decision for _, decision in decisions]),
            lambda event: event.type == "approval_decided" and event.data["id"] in new,
            patience=None if new else REPEAT_SECONDS,
        )

    def follow(self, session: Session, after: int) -> AsyncGenerator[Event | None]:
        """The events past `after` until the session rests or the server stops, with None after each long silence."""
        return self._streams.follow(session, after)

    async def _launch(
        self, session: Session, operation: Operation, is_proof: Callable[[Event], bool], patience: float | None = None
    ) -> Run:
        self._check_room()
        # In turn, so that of two requests for one session neither takes the other's event as its proof.
        async with self._turns.setdefault((session.user_id, session.session_id), asyncio.Lock()):
            after = await session.aposition()
            self._check_room()
            task = self._spawn(session, operation)
            proof = asyncio.create_task(first_event(session, after, is_proof))
            try:
                done, _ = await asyncio.wait([task, proof], timeout=patience, return_when=asyncio.FIRST_COMPLETED)
            finally:
                proof.cancel()
        for each in done:
            each.result()
        return Run(session, after, task)

    def _check_room(self) -> None:
        if self._draining:
            raise HTTPException(503, "The server is shutting down. Try again shortly.", RETRY)
        if len(self._tasks) >= self._max_runs:
            raise HTTPException(429, f"{self._max_runs:,} runs are under way (max_runs). Try again shortly.", RETRY)

    def _spawn(self, session: Session, operation: Operation) -> asyncio.Task[AgentResult]:
        task = asyncio.create_task(self._drive(session, operation))
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    async def _drive(self, session: Session, operation: Operation) -> AgentResult:
        try:
            return await operation()
        except Exception as error:
            if self._draining and isinstance(error, SessionError):
                raise HTTPException(503, "The server is shutting down. The run goes on at its restart.") from None
            level = logging.INFO if isinstance(error, SessionError) else logging.WARNING
            logger.log(level, "%r: %r", session, error, exc_info=not isinstance(error, RegnexeError))
            raise

    def _forget(self, task: asyncio.Task[AgentResult]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # It is logged already, and nobody need be waiting for it.

    async def open(self) -> None:
        """Carry on the runs that were under way when a server last stopped, `max_runs` at a time."""
        active = await self.agent.asessions(self.app_id, None, active=True)
        self._recovery = asyncio.create_task(self._recover([self.session(s.user_id, s.session_id) for s in active]))

    async def _recover(self, sessions: Sequence[Session]) -> None:
        for session in sessions:
            while len(self._tasks) >= self._max_runs:
                await asyncio.wait(self._tasks, return_when=asyncio.FIRST_COMPLETED)
            self._spawn(session, session.aresume)

    async def close(self, hurry: asyncio.Event | None = None) -> None:
        """Refuse new runs, wait for the others up to `drain_seconds` or `hurry`, end streams and suspend the rest."""
        if self._draining:
            return
        self._draining = True
        if self._recovery:
            self._recovery.cancel()
        waits = [asyncio.create_task(self._idle()), asyncio.create_task((hurry or asyncio.Event()).wait())]
        try:
            await asyncio.wait(waits, timeout=self._drain_seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for each in waits:
                each.cancel()
            await self._streams.close()
            # Never by cancelling their tasks, which would record that they were cancelled.
            await self.agent.asuspend()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._idle(), self._drain_seconds)

    async def _idle(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks)


async def server_runs(request: Request) -> Runs:
    runs: Runs = request.app.state.runs
    return runs


ServerRuns = Annotated[Runs, Depends(server_runs)]
