"""A conversation with an agent."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from typing import Any

from regnexe_core.concurrency.background_loop import BackgroundLoop
from regnexe_core.errors import RegnexeError, SessionError
from regnexe_core.journal.export import export
from regnexe_core.journal.journal import Journal
from regnexe_core.journal.store import SessionKey
from regnexe_core.models.messages import Message
from regnexe_core.plugins.results import DirectCall
from regnexe_core.runtime.approvals import Approval, Decision
from regnexe_core.runtime.context import Host
from regnexe_core.runtime.events import Event, events_of, position_of
from regnexe_core.runtime.result import AgentResult, result_of
from regnexe_core.runtime.sessions import operations
from regnexe_core.runtime.sessions.driver import Driver
from regnexe_core.runtime.sessions.follow import follow
from regnexe_core.runtime.structured_output import Output, output_of

MAX_ID_LENGTH = 512


class Session:
    """A handle on `(app_id, user_id, session_id)`. Its state is all in the store, so many handles may exist."""

    def __init__(
        self, host: Host, background: BackgroundLoop, app_id: str, user_id: str, session_id: str | None
    ) -> None:
        self._host, self._background = host, background
        self._named = session_id is not None
        self._key = SessionKey(app_id, user_id, os.urandom(16).hex() if session_id is None else session_id)
        for name, value in zip(self._key._fields, self._key, strict=True):
            if not isinstance(value, str) or not 0 < len(value) <= MAX_ID_LENGTH:
                raise SessionError(f"{name} must be a string of 1 to {MAX_ID_LENGTH} characters, not {value!r:.80}.")

    @property
    def app_id(self) -> str:
        return self._key.app_id

    @property
    def user_id(self) -> str:
        return self._key.user_id

    @property
    def session_id(self) -> str:
        return self._key.session_id

    def __repr__(self) -> str:
        return f"Session{tuple(self._key)}"

    def invoke(
        self, goal: str | DirectCall, *, output_type: Any = None, history: Sequence[Message] = ()
    ) -> AgentResult:
        """Work on a goal until it is reached, or the run stops. `history` gives a new session earlier turns."""
        return self._background.run(self.ainvoke(goal, output_type=output_type, history=history))

    async def ainvoke(
        self, goal: str | DirectCall, *, output_type: Any = None, history: Sequence[Message] = ()
    ) -> AgentResult:
        return await self._start(Driver(self._host, self._key), goal, output_type, history)

    def astream(
        self, goal: str | DirectCall, *, output_type: Any = None, history: Sequence[Message] = ()
    ) -> AsyncIterator[Event]:
        """The events of a run, up to "run_finished". Closing the stream before that cancels the run."""
        return self._stream(lambda driver: self._start(driver, goal, output_type, history))

    def _start(
        self, driver: Driver, goal: str | DirectCall, output_type: Any, history: Sequence[Message]
    ) -> Awaitable[AgentResult]:
        if isinstance(goal, DirectCall):
            if output_type is not None:
                raise RegnexeError("A DirectCall takes no output_type: its answer is the call's result.")
        elif not isinstance(goal, str) or not goal.strip():
            raise RegnexeError(f"A goal is text that says what to do, not {goal!r:.80}.")
        return driver.start(goal, named=self._named, output=_output(output_type), earlier=history)

    def resume(self, decisions: Decision | Iterable[Decision] = (), *, output_type: Any = None) -> AgentResult:
        """Record decisions, if there are any, and carry on from where the run stopped."""
        return self._background.run(self.aresume(decisions, output_type=output_type))

    async def aresume(self, decisions: Decision | Iterable[Decision] = (), *, output_type: Any = None) -> AgentResult:
        listed = list(decisions) if isinstance(decisions, Iterable) else [decisions]
        return await Driver(self._host, self._key).resume(listed, _output(output_type))

    def pending(self) -> list[Approval]:
        """The calls that wait for a decision."""
        return self._background.run(self.apending())

    async def apending(self) -> list[Approval]:
        return await operations.pending(self._journal())

    def result(self) -> AgentResult | None:
        """That of the latest goal. None if there is none, or if its run is under way or has crashed."""
        return self._background.run(self.aresult())

    async def aresult(self) -> AgentResult | None:
        journal = self._journal()
        await journal.refresh()
        root = journal.state.root
        return result_of(root, self.session_id, self._host.output_of(root)) if root and root.status else None

    def events(self) -> list[Event]:
        """All that the journal has recorded. Deltas and progress are not recorded."""
        return self._background.run(self.aevents())

    async def aevents(self) -> list[Event]:
        journal, events = self._journal(), list[Event]()
        journal.on_read = lambda record: events.extend(events_of(record, journal.state, self._key))
        await journal.refresh()
        return events

    def afollow(self, after: int = 0) -> AsyncIterator[Event]:
        """The recorded events past a position, then new ones as they come, without end. Leaving it cancels nothing."""
        return follow(self._host, self._key, after)

    def position(self) -> int:
        """That of the latest recorded event."""
        return self._background.run(self.aposition())

    async def aposition(self) -> int:
        return position_of(len(await self._host.store.read(self._key)))

    def serialize(self) -> str:
        """JSON text for `restore_session`, in this process or another, on any store."""
        return self._background.run(self.aserialize())

    async def aserialize(self) -> str:
        return export(self._key, await self._host.store.read(self._key))

    def delete(self) -> bool:
        """Remove the journal, unless the session is running. Returns whether there was one."""
        return self._background.run(self.adelete())

    async def adelete(self) -> bool:
        return await operations.delete(self._journal())

    def cancel(self) -> bool:
        """End the run, wherever it is driven, and drop its approvals. Returns whether there was one to end."""
        return self._background.run(self.acancel())

    async def acancel(self) -> bool:
        return await operations.cancel(self._journal())

    def _journal(self) -> Journal:
        return Journal(self._host.store, self._key)

    async def _stream(self, operate: Callable[[Driver], Awaitable[AgentResult]]) -> AsyncIterator[Event]:
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        task = asyncio.ensure_future(operate(Driver(self._host, self._key, [events.put_nowait])))
        task.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                yield event
            await task
        finally:
            if task.cancel():
                await asyncio.wait([task])


def _output(output_type: Any) -> Output | None:
    return None if output_type is None else output_of(output_type)
