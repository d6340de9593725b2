"""The two operations of the loop, on one open journal."""

import asyncio

from regnexe_core.errors import RegnexeError
from regnexe_core.journal.journal import Journal
from regnexe_core.journal.records import Record, RunFinished
from regnexe_core.journal.state import Run
from regnexe_core.journal.store import Claim
from regnexe_core.runtime.context import Host
from regnexe_core.runtime.events import Emitter
from regnexe_core.runtime.steps.model_request import ask_model
from regnexe_core.runtime.steps.planner import model_step, next_moves
from regnexe_core.runtime.steps.tool_call import make_call
from regnexe_core.runtime.structured_output import Output
from regnexe_core.runtime.work import Work


class Steps:
    def __init__(self, host: Host, journal: Journal, emitter: Emitter, root: Run, output: Output | None = None) -> None:
        self._host, self._journal, self._emitter, self._root = host, journal, emitter, root
        self._output = host.output_of(root, output)
        self.failure: RegnexeError | None = None
        """Why the root run's model failed, if it did so in this process."""

    async def plan(self, claim: Claim | None = None) -> list[str]:
        """Record all that follows from the journal alone, then return the ready steps. None means the run has ended."""
        ready: list[str] = []

        def consequences() -> list[Record]:
            moves = next_moves(self._root, self._host.limits, self._output)
            ready[:] = [move for move in moves if isinstance(move, str)]
            return [move for move in moves if not isinstance(move, str)]

        while await self._journal.write(consequences, claim):
            pass
        return ready

    async def perform(self, step: str, claim: Claim | None = None) -> None:
        """Take one step, unless it has an outcome. The caller holds a claim that covers it."""
        limits, work = self._host.limits, Work(self._host, self._journal, self._emitter, self._root, claim)
        left = limits.seconds_left(self._root)
        deadline = asyncio.timeout(left)
        try:
            if left is None or left > 0:
                async with deadline:
                    return await self._take(step, work)
        except TimeoutError:
            if not deadline.expired():
                raise
        await work.write(RunFinished(self._root.id, "limit", limits.out_of_time))

    async def _take(self, step: str, work: Work) -> None:
        state = self._journal.state
        if self._root.status:
            return
        await self._host.connections.refresh()
        if call := state.calls.get(step):
            if call.run.goal is self._root.goal and not (call.result or call.waits or call.delegated):
                await make_call(work, call)
            return
        run = state.runs.get(step.rpartition("#")[0])
        if run and run.goal is self._root.goal and run.status is None and model_step(run) == step:
            failure = await ask_model(work, run)
            if run is self._root:
                self.failure = failure
