"""The two operations of the loop, `plan` and `perform`, on one open journal."""

import asyncio
import time

from regnexe_core.errors import ModelError, ModelSetupError, RegnexeError
from regnexe_core.journal.records import Record, RunFinished
from regnexe_core.journal.state import Run
from regnexe_core.journal.store import Claim
from regnexe_core.runtime.context import RunContext
from regnexe_core.runtime.steps.model_request import ModelRequester
from regnexe_core.runtime.steps.plan_and_reflect import plan_or_reflect
from regnexe_core.runtime.steps.planner import LIMIT_ADVICE, model_step_id, next_moves, purpose_of
from regnexe_core.runtime.steps.tool_call import make_call


class StepRunner:
    """Plans and performs the steps of one goal. Both operations are safe to repeat, in any process."""

    def __init__(self, context: RunContext) -> None:
        self._context = context
        self.failure: RegnexeError | None = None
        """Why the root run's model failed, if it did so in this process."""

    async def plan(self, claim: Claim | None = None) -> list[str]:
        """Record all that follows from the journal alone, then return the ready steps. With none, the run has ended."""
        ready: list[str] = []

        def consequences() -> list[Record]:
            moves = next_moves(self._context)
            ready[:] = [move for move in moves if isinstance(move, str)]
            return [move for move in moves if not isinstance(move, str)]

        while await self._context.journal.write(consequences, claim):
            pass
        return ready

    async def perform(self, step: str, claim: Claim | None = None) -> None:
        """Take one step, unless it has an outcome. The caller holds a claim that covers it."""
        root, timeout = self._context.root, self._context.settings.limits.timeout
        left = timeout and timeout - root.goal.seconds - (time.time() - root.goal.last_at)
        deadline = asyncio.timeout(left)
        try:
            if left is None or left > 0:
                async with deadline:
                    return await self._take(step, claim)
        except TimeoutError:
            if not deadline.expired():
                raise
        ended = RunFinished(root.id, "limit", f"The run reached its timeout of {timeout:g} seconds. {LIMIT_ADVICE}")
        await self._context.journal.write(lambda: [] if root.status else [ended], claim)

    async def _take(self, step: str, claim: Claim | None) -> None:
        state, root = self._context.journal.state, self._context.root
        if root.status:
            return
        await self._context.services.tool_sources.refresh(self._context.key)
        context = await self._context.for_step(claim)
        if call := state.calls.get(step):
            if call.run.goal is root.goal and call.is_ready:
                await make_call(context, call)
            return
        run = state.runs.get(step.rpartition("#")[0])
        if run and run.goal is root.goal and run.status is None and model_step_id(run) == step:
            failure = await _ask_model(context, run)
            if run is root:
                self.failure = failure


async def _ask_model(context: RunContext, run: Run) -> RegnexeError | None:
    """Record the reply or the failure. A failure is also returned, and a `ModelSetupError` is raised.

    If the conversation is too long, the step compacts it instead, and the planner then lists the step again.
    """
    request = ModelRequester(context, run)
    try:
        if purpose_of(run) == "answer":
            outcome = await request.answer_or_compact()
        else:
            outcome = await plan_or_reflect(request)
    except ModelSetupError as error:
        await context.write(RunFinished(context.root.id, "error", str(error)))
        raise
    except ModelError as error:
        await context.write(RunFinished(run.id, "error", str(error)), when=request.is_open)
        return error
    if outcome:
        await context.write(outcome, when=request.is_open)
    return None
