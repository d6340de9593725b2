"""Drives one session from a goal, or from where it stopped, to a result."""

import asyncio
import json
import os
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial

from regnexe_core.errors import SessionError
from regnexe_core.journal.journal import Journal
from regnexe_core.journal.records import GoalSet, Record, RunFinished, RunResumed, Turn
from regnexe_core.journal.state import Run
from regnexe_core.journal.store import Claim, SessionKey
from regnexe_core.models.messages import Message
from regnexe_core.plugins.results import DirectCall
from regnexe_core.runtime.approvals import Approval, Decision, approval_of, ask_about
from regnexe_core.runtime.decisions import record_decisions
from regnexe_core.runtime.delegation import as_direct
from regnexe_core.runtime.events import Emitter, Listener, events_of, position_of, run_event
from regnexe_core.runtime.executor import stop_uninstalled
from regnexe_core.runtime.host import Host
from regnexe_core.runtime.loop import run_loop, to_the_end
from regnexe_core.runtime.memory import recall
from regnexe_core.runtime.middleware import listeners_among
from regnexe_core.runtime.output import Output
from regnexe_core.runtime.result import AgentResult, result_of
from regnexe_core.runtime.steps import Steps

POLL_SECONDS = 0.05
GLANCE_SECONDS = 0.1
"""How long `pending` may hold the lease of a crashed run."""
HANDOVER_SECONDS = 5
"""How long a holder whose run has ended may take to give up its lease."""


class Driver:
    """Good for one operation."""

    def __init__(self, host: Host, key: SessionKey, listeners: Sequence[Listener] = ()) -> None:
        self._host, self._key = host, key
        self._journal = Journal(host.store, key)
        self._state = self._journal.state
        self._emitter = Emitter([*host.listeners, *listeners])
        self._wake = asyncio.Event()
        self._suspended = False

    async def start(
        self, goal: str | DirectCall, *, named: bool, output: Output | None, earlier: Sequence[Message] = ()
    ) -> AgentResult:
        await self._host.connections.connect()
        task, direct = (goal, None) if isinstance(goal, str) else as_direct(self._host, goal)
        if output:
            self._host.outputs[json.dumps(output.schema)] = output

        def set_goal() -> list[Record]:
            self._check_free_for_goal()
            run, schema = str(len(self._state.roots) + 1), output.schema if output else None
            nonce, turns = os.urandom(16).hex(), tuple(Turn(each.role == "assistant", each.text) for each in earlier)
            return [GoalSet(run, task, nonce, named, schema, history.max_result_chars, memory, direct, turns)]

        history, memory = self._host.history, ""
        async with self._lease() as claim:
            if root := self._state.root:
                if earlier:
                    raise SessionError(f"{self._name} has a history of its own. Give `history` only to a new session.")
                named, memory = root.goal.record.named, root.goal.record.memory
            elif history.remembered_runs:
                memory = await recall(self._host.store, self._key, history.remembered_runs)
            self._listen()
            steps = await self._drive(set_goal, claim, output)
        return await self._finish(self._state.roots[-1], steps)

    def _check_free_for_goal(self) -> None:
        if (root := self._state.root) is None or root.status == "cancelled":
            return
        if root.goal.waiting:
            raise SessionError(
                f"{self._name} waits for approval. Approve or reject its calls, or cancel the run, before a new goal."
            )
        if root.status == "interrupted" or (root.status is None and any(call.in_doubt for call in root.effects)):
            raise SessionError(
                f"{self._name} stopped in the middle of a call. Resume or cancel the run before a new goal."
            )

    async def resume(self, decisions: Sequence[Decision], output: Output | None) -> AgentResult:
        await self._journal.refresh()
        if self._state.root is None:
            raise SessionError(f"{self._name} of user {self._key.user_id!r} has no run to resume.")
        await self._host.connections.connect()
        self._listen()
        root, is_new = await record_decisions(self._host, self._journal, decisions) if decisions else (None, True)

        if root and root is not self._state.root:  # A later goal has replaced that run.
            return await self._finish(root, Steps(self._host, self._journal, self._emitter, root, output))

        def carry_on() -> list[Record]:
            latest = self._state.roots[-1]
            failed = latest.status in ("error", "limit")
            wanted = latest.status in (None, "interrupted") or (failed and is_new)
            return [RunResumed(latest.id)] if wanted and root in (None, latest) else []

        # A decision may come while the run's other branches are at work. Their holder takes it up, and we wait.
        async with self._lease(patient=bool(decisions)) as claim:
            steps = await self._drive(carry_on, claim, output, root)
        return await self._finish(root or self._state.roots[-1], steps)

    async def pending(self) -> list[Approval]:
        await self._journal.refresh()
        # Only a free lease tells a call whose process has died from one that is still running.
        if self._doubts() and (claim := await self._host.store.claim(self._key)):
            try:
                await self._journal.write(self._doubts, claim)
            finally:
                await self._release(claim)
        return [approval_of(call) for call in self._state.root.goal.waiting.values()] if self._state.root else []

    def _doubts(self) -> list[Record]:
        if (root := self._state.root) is None or root.status:
            return []
        asked = [ask_about(call, call.arguments, "outcome_unknown") for call in root.effects if call.in_doubt]
        return [RunResumed(root.id), *asked] if asked else []

    async def delete(self) -> bool:
        async with self._lease(read=False):
            return await self._host.store.delete(self._key)

    async def cancel(self) -> bool:
        await self._journal.refresh()
        cancelled = await self._journal.write(self._cancellation)
        if cancelled and (claim := await self._host.store.claim(self._key)):
            await self._release(claim)
        return cancelled

    def _cancellation(self) -> list[Record]:
        root = self._state.root
        is_open = root and (root.status in (None, "interrupted") or root.goal.waiting)
        return [RunFinished(root.id, "cancelled")] if root and is_open else []

    async def _drive(
        self, opening: Callable[[], list[Record]], claim: Claim, output: Output | None, root: Run | None = None
    ) -> Steps:
        async def plan() -> list[str]:
            self._check_not_suspended()
            return await steps.plan(claim)

        self._journal.on_read = lambda _: self._wake.set()
        watcher = asyncio.create_task(self._watch())
        try:
            await self._journal.write(opening, claim)
            await stop_uninstalled(self._host)
            steps = Steps(self._host, self._journal, self._emitter, root or self._state.roots[-1], output)
            await run_loop(plan, partial(steps.perform, claim=claim), self._wake)
            return steps
        except asyncio.CancelledError:
            await to_the_end(self._record_cancellation(claim))
            raise
        finally:
            watcher.cancel()

    async def _record_cancellation(self, claim: Claim) -> None:
        with suppress(SessionError):
            await self._journal.refresh()
            await self._journal.write(self._cancellation, claim)

    async def _watch(self) -> None:
        """Wakes the loop for decisions and cancellations from elsewhere."""
        while True:
            await asyncio.sleep(POLL_SECONDS)
            with suppress(SessionError):  # The loop's next write meets the same fault, and reports it.
                await self._host.store.wait(self._key, self._journal.length)
                await self._journal.refresh()

    @asynccontextmanager
    async def _lease(self, *, patient: bool = False, read: bool = True) -> AsyncIterator[Claim]:
        with self._host.drivers.driving(self._suspend):
            began = time.monotonic()
            while (claim := await self._host.store.claim(self._key)) is None:
                await self._journal.refresh()
                self._check_not_suspended()
                if not patient and time.monotonic() - began >= self._patience():
                    raise SessionError(f"{self._name} is running already. Wait for its result, or cancel it.")
                await asyncio.sleep(POLL_SECONDS)
            try:
                if read:
                    await self._journal.refresh()
                yield claim
            finally:
                await self._release(claim)

    def _suspend(self) -> None:
        self._suspended = True
        self._wake.set()

    def _check_not_suspended(self) -> None:
        if self._suspended:
            raise SessionError(f"{self._name} was suspended because its agent shut down. resume() carries it on.")

    def _patience(self) -> float:
        if self._state.root and self._state.root.status:
            return HANDOVER_SECONDS
        return GLANCE_SECONDS if self._state.root and self._state.root.effects else 0

    async def _release(self, claim: Claim) -> None:
        root = self._state.root
        finished = root is not None and root.status not in (None, "interrupted") and not root.goal.waiting
        await self._host.store.release(claim, expendable=finished and not self._state.roots[0].goal.record.named)

    def _listen(self) -> None:
        def on_record(record: Record) -> None:
            # The root's end is told by `_finish`, so that it is the last event and the session is free by then.
            if not (isinstance(record, RunFinished) and self._state.runs[record.run].parent is None):
                for event in events_of(record, self._state, self._key):
                    self._emitter.emit(event)

        self._emitter.listeners += listeners_among(self._host.middleware())
        if self._emitter.listeners:
            self._journal.on_written = on_record

    async def _finish(self, root: Run, steps: Steps) -> AgentResult:
        result = result_of(root, self._key.session_id, steps.output, steps.failure)
        event = run_event("run_finished", root, self._key, None, time.time(), {"result": result})
        event.position = position_of(root.ended_at)
        self._emitter.emit(event)
        await self._emitter.drain()
        return result

    @property
    def _name(self) -> str:
        return f"Session {self._key.session_id!r}"
