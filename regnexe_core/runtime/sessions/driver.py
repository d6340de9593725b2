"""Takes one session from a goal, or from where it stopped, to a result: in this process, or through an engine."""

import asyncio
import json
import logging
import os
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial

from regnexe_core.concurrency.tasks import finish_despite_cancel
from regnexe_core.errors import RegnexeError, SessionError
from regnexe_core.journal.journal import Journal
from regnexe_core.journal.records import GoalSet, Record, RunFinished, RunResumed, Turn
from regnexe_core.journal.state import Run
from regnexe_core.journal.store import Claim, SessionKey
from regnexe_core.models.messages import Message
from regnexe_core.plugins.results import DirectCall
from regnexe_core.runtime.approvals import Decision
from regnexe_core.runtime.context import Host
from regnexe_core.runtime.events import Emitter, Listener, events_of, position_of, run_event
from regnexe_core.runtime.loop import run_loop
from regnexe_core.runtime.middleware import listeners_among
from regnexe_core.runtime.result import AgentResult, result_of
from regnexe_core.runtime.sessions.decisions import record_decisions
from regnexe_core.runtime.sessions.engine_client import wait_for_engine
from regnexe_core.runtime.sessions.lease import lease, watch_journal
from regnexe_core.runtime.sessions.operations import cancellation, check_free_for_goal
from regnexe_core.runtime.sessions.recall import recall
from regnexe_core.runtime.sessions.terms import terms_of
from regnexe_core.runtime.steps.child_runs import as_direct
from regnexe_core.runtime.steps.runner import Steps
from regnexe_core.runtime.steps.tool_code import stop_uninstalled
from regnexe_core.runtime.structured_output import Output

logger = logging.getLogger("regnexe")
Opening = Callable[[], list[Record]]


class Driver:
    """Good for one operation."""

    def __init__(self, host: Host, key: SessionKey, listeners: Sequence[Listener] = ()) -> None:
        self._host, self._key = host, key
        self._journal = Journal(host.store, key)
        self._state = self._journal.state
        self._emitter = Emitter([*host.listeners, *listeners, *listeners_among(host.middleware())])
        self._journal.on_written = self._tell if self._emitter.listeners else None
        self._wake = asyncio.Event()
        self._suspended = False
        self._failure: RegnexeError | None = None

    async def start(
        self, goal: str | DirectCall, *, named: bool, output: Output | None, earlier: Sequence[Message] = ()
    ) -> AgentResult:
        host = self._host
        await host.connections.connect()
        task, direct = (goal, None) if isinstance(goal, str) else as_direct(host, goal)
        if output:
            host.outputs[json.dumps(output.schema)] = output

        def set_goal() -> list[Record]:
            check_free_for_goal(self._journal)
            first = self._state.roots[0].goal.record if self._state.roots else None
            if first and earlier:
                raise SessionError(f"{self._name} has a history of its own. Give `history` only to a new session.")
            record = GoalSet(
                run=str(len(self._state.roots) + 1),
                task=task,
                nonce=os.urandom(16).hex(),
                named=first.named if first else named,
                output_schema=output.schema if output else None,
                max_result_chars=host.history.max_result_chars,
                memory=first.memory if first else memory,
                direct=direct,
                earlier=tuple(Turn(each.role == "assistant", each.text) for each in earlier),
                rules=host.rules.given,
                terms=terms_of(host),
            )
            return [record]

        with host.drivers.driving(self._suspend):
            async with lease(self._journal) as claim:
                await self._journal.refresh()
                runs = 0 if self._state.roots else host.history.remembered_runs
                memory = await recall(host.store, self._key, runs) if runs else ""
                await self._under_lease(set_goal, claim, output)
            await self._through_engine(self._state.roots[-1])
        return await self._finish(self._state.roots[-1], output)

    async def resume(self, decisions: Sequence[Decision], output: Output | None) -> AgentResult:
        host = self._host
        await self._journal.refresh()
        if self._state.root is None:
            raise SessionError(f"{self._name} of user {self._key.user_id!r} has no run to resume.")
        await host.connections.connect()
        root, is_new = await record_decisions(host, self._journal, decisions) if decisions else (self._state.root, True)

        def carry_on() -> list[Record]:
            at_work_elsewhere = root.status is None and bool(decisions and host.engine)
            wanted = root.status in (None, "interrupted") or (is_new and root.status in ("error", "limit"))
            is_latest = root is self._state.root
            return [RunResumed(root.id, terms_of(host))] if wanted and is_latest and not at_work_elsewhere else []

        with host.drivers.driving(self._suspend):
            if host.engine:
                await self._journal.write(carry_on)
                await self._through_engine(root)
            elif root is self._state.root:
                if root.goal.terms and root.status not in ("completed", "cancelled"):
                    logger.warning("%s was run by an engine's workers. With none set, it goes on here.", self._name)
                # A decision may come while other branches are at work. Their holder takes it up, and we wait.
                async with lease(
                    self._journal, while_waiting=self._check_not_suspended if decisions else None
                ) as claim:
                    await self._journal.refresh()
                    await self._under_lease(carry_on, claim, output, root)
        return await self._finish(root, output)

    async def _under_lease(
        self, opening: Opening, claim: Claim, output: Output | None, root: Run | None = None
    ) -> None:
        async with self._recording_cancellation(claim):
            await self._journal.write(opening, claim)
            if self._host.engine is None:
                await self._run_here(root or self._state.roots[-1], claim, output)

    async def _run_here(self, root: Run, claim: Claim, output: Output | None) -> None:
        steps = Steps(self._host, self._journal, self._emitter, root, output)

        async def plan() -> list[str]:
            self._check_not_suspended()
            return await steps.plan(claim)

        await stop_uninstalled(self._host)
        self._journal.on_read = lambda _: self._wake.set()
        watcher = asyncio.create_task(watch_journal(self._journal))
        try:
            await run_loop(plan, partial(steps.perform, claim=claim), self._wake)
        finally:
            watcher.cancel()
        self._failure = steps.failure

    async def _through_engine(self, root: Run) -> None:
        if self._host.engine and root.status is None:
            async with self._recording_cancellation(None):
                await wait_for_engine(self._host, self._host.engine, self._journal, root, self._emitter, self._wake)
            if root.status is None:
                self._check_not_suspended()

    @asynccontextmanager
    async def _recording_cancellation(self, claim: Claim | None) -> AsyncIterator[None]:
        async def record() -> None:
            with suppress(SessionError):
                await self._journal.refresh()
                await self._journal.write(partial(cancellation, self._state), claim)

        try:
            yield
        except asyncio.CancelledError:
            await finish_despite_cancel(record())
            raise

    def _suspend(self) -> None:
        self._suspended = True
        self._wake.set()

    def _check_not_suspended(self) -> None:
        if self._suspended:
            raise SessionError(f"{self._name} was suspended because its agent shut down. resume() carries it on.")

    def _tell(self, record: Record) -> None:
        # The root's end is told by `_finish`, so that it is the last event and the session is free by then.
        if not (isinstance(record, RunFinished) and self._state.runs[record.run].parent is None):
            for event in events_of(record, self._state, self._key):
                self._emitter.emit(event)

    async def _finish(self, root: Run, output: Output | None) -> AgentResult:
        result = result_of(root, self._key.session_id, self._host.output_of(root, output), self._failure)
        event = run_event("run_finished", root, self._key, None, time.time(), {"result": result})
        event.position = position_of(root.ended_at)
        self._emitter.emit(event)
        await self._emitter.drain()
        return result

    @property
    def _name(self) -> str:
        return f"Session {self._key.session_id!r}"
