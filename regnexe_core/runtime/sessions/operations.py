"""What any process may do to a session without driving it."""

from contextlib import suppress
from functools import partial

from regnexe_core.errors import SessionError
from regnexe_core.journal.journal import Journal
from regnexe_core.journal.records import Record, RunFinished, RunResumed
from regnexe_core.journal.state import SessionState
from regnexe_core.runtime.approvals import Approval, approval_of, ask_about
from regnexe_core.runtime.sessions.lease import busy, lease, release


def check_free_for_goal(journal: Journal) -> None:
    if (root := journal.state.root) is None or root.status == "cancelled":
        return
    name = f"Session {journal.key.session_id!r}"
    if root.goal.waiting:
        raise SessionError(
            f"{name} waits for approval. Approve or reject its calls, or cancel the run, before a new goal."
        )
    if _is_with_an_engine(journal.state):
        raise busy(journal)
    if root.status == "interrupted" or _doubts(journal.state):
        raise SessionError(f"{name} stopped in the middle of a call. Resume or cancel the run before a new goal.")


def _is_with_an_engine(state: SessionState) -> bool:
    """Such a run holds no lease between its steps, and does not crash with any one process."""
    return state.root is not None and state.root.status is None and state.root.goal.terms is not None


async def pending(journal: Journal) -> list[Approval]:
    await journal.refresh()
    # Only a free lease tells a call whose process has died from one that is still running.
    if _doubts(journal.state) and (claim := await journal.store.claim(journal.key)):
        try:
            await journal.write(partial(_doubts, journal.state), claim)
        finally:
            await release(journal, claim)
    return [approval_of(call) for call in journal.state.root.goal.waiting.values()] if journal.state.root else []


def _doubts(state: SessionState) -> list[Record]:
    if (root := state.root) is None or root.status:
        return []
    asked = [ask_about(call, call.arguments, "outcome_unknown") for call in root.effects if call.in_doubt]
    # The resumption keeps the time since the crash from counting as work.
    return [RunResumed(root.id, root.goal.terms), *asked] if asked else []


async def cancel(journal: Journal) -> bool:
    await journal.refresh()
    cancelled = await journal.write(partial(cancellation, journal.state))
    if cancelled and (claim := await journal.store.claim(journal.key)):
        await release(journal, claim)
    return cancelled


def cancellation(state: SessionState) -> list[Record]:
    root = state.root
    is_open = root and (root.status in (None, "interrupted") or root.goal.waiting)
    return [RunFinished(root.id, "cancelled")] if root and is_open else []


async def delete(journal: Journal) -> bool:
    async with lease(journal):
        with suppress(SessionError):  # A damaged session can be deleted too.
            await journal.refresh()
        if _is_with_an_engine(journal.state):
            raise busy(journal)
        return await journal.store.delete(journal.key)
