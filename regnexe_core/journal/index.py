"""The index, from which sessions, approvals, decisions and usage are listed without reading journals.

A store writes its index in the same transaction as the records. The index is a cache of the journals, with one
exception: decisions made under an approvers rule stay in it when their session is deleted.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import NamedTuple, Protocol, TypeGuard

from regnexe_core.journal.records import Reason, Verdict
from regnexe_core.journal.store import Claim, SessionKey, SessionStatus, Store
from regnexe_core.models.messages import Json, Usage


@dataclass(frozen=True)
class WaitingApproval:
    """An approval or a question that waits, with what a person needs to decide it."""

    key: SessionKey
    id: str
    capability_id: str
    arguments: Json
    reason: Reason
    path: tuple[str, ...]
    goal: str
    requested_at: float
    approvers: tuple[str, ...] | None = None
    description: str = ""
    question: str | None = None
    answer_schema: Json | None = None
    detail: str = ""


@dataclass(frozen=True)
class AuditEntry:
    """One decision on an approval: who decided what, when and why."""

    app_id: str
    user_id: str
    """The user of the session, on whose behalf the call was made."""
    session_id: str
    approval_id: str
    capability_id: str
    arguments: Json
    """The arguments that were asked for."""
    edited_arguments: Json | None
    """The arguments that ran in their place, if the verdict is "edit"."""
    reason: Reason
    """Why the call waited."""
    verdict: Verdict
    message: str
    """What the model was told with a rejection or a response."""
    by: str | None
    note: str
    at: float
    """When it was decided, in seconds since the epoch."""
    approvers: tuple[str, ...] | None
    """The roles that could decide, if an approvers rule applied. Such an entry outlives its session."""


@dataclass(frozen=True)
class UsageTotal:
    """What one user's runs used on one day."""

    user_id: str
    day: date
    """The day in UTC."""
    usage: Usage


class ApprovalRow(NamedTuple):
    """A waiting approval or a decision, as a store keeps it. All its text is ASCII."""

    id: str
    """Identifies the approval within its session."""
    decided: bool
    at: float
    """When it was requested or decided."""
    topic: str
    """The capability's id and its approver roles as one string. Together they decide who may see the row."""
    outlives_session: bool
    entry: str
    """What the list shows. A store does not look into it."""


@dataclass(slots=True)
class IndexUpdate:
    """What some records change in the index of their session."""

    title: str | None = None
    """None leaves the title as it is."""
    status: SessionStatus | None = None
    """None leaves the status as it is."""
    resets: bool = False
    """Before the rest is applied, remove the session's waiting approvals and set its count of `doubts` to 0."""
    doubts: int = 0
    """Add this to the number of calls with side effects that have started and have no outcome."""
    approvals: list[ApprovalRow] = field(default_factory=list)
    """Add these rows in order, except those that are there already. A decision removes the waiting row with its id."""
    usage: dict[date, Usage] = field(default_factory=dict)
    """Add this to what the session used on each day."""
    snapshot: str | None = None
    """The folded state just before these records. It replaces the session's last snapshot."""


class Index(Protocol):
    """Answers questions about all the sessions of a store. An `app_id` or `user_id` of None means any."""

    async def stale(self, app_id: str | None, user_id: str | None) -> list[SessionKey]:
        """Return the sessions with records that the index does not reflect, such as those of an older release."""

    async def rebuild(self, key: SessionKey, length: int | None, update: IndexUpdate) -> bool:
        """Forget all but a session's decisions, apply `update`, and mark the session as no longer stale.

        Change nothing and return False unless the session exists and has `length` records. None stands for any length.
        """

    async def topics(self, app_id: str | None, *, decided: bool) -> list[str]:
        """Return the different topics among the decisions, or among the waiting approvals."""

    async def approvals(
        self,
        app_id: str | None,
        *,
        decided: bool,
        user_id: str | None = None,
        topics: Sequence[str] | None = None,
        since: float | None = None,
        limit: int | None = None,
    ) -> list[str]:
        """Return the `entry` of the decisions, or of the waiting approvals, that pass all filters, latest first."""

    async def prune_decisions(self, app_id: str | None, before: float) -> int:
        """Remove the decisions from before this time that have outlived their session, and return their number."""

    async def usage(self, app_id: str | None, user_id: str | None, since: date | None) -> list[UsageTotal]:
        """Return what each user used on each day, in any order."""

    async def at_rest(self, app_id: str | None, before: float) -> list[SessionKey]:
        """Return the sessions that were last written before this time, are not active and have nothing waiting."""

    async def in_doubt(self, app_id: str | None) -> list[SessionKey]:
        """Return the active sessions in which a call with side effects has started and has no outcome."""


class Indexing(Store, Protocol):
    """A store that keeps an index and snapshots, so that lists and long sessions stay fast.

    Its `sessions` must fill in `title`, `status`, `waiting` and `usage`, and give a stale session the status None.
    Its `delete` must remove all that the index has of the session, except the rows that outlive it.
    """

    def session_index(self) -> Index:
        """Return the store's index."""

    async def append(
        self,
        key: SessionKey,
        position: int,
        records: Sequence[str],
        *,
        claim: Claim | None = None,
        durable: bool = True,
        active: bool = False,
        index: IndexUpdate | None = None,
    ) -> bool:
        """Append as `Store.append` does, and apply `index` in the same transaction. None makes the session stale."""

    async def read_from_snapshot(self, key: SessionKey) -> tuple[str | None, list[str]]:
        """Return the session's snapshot and the records after it, or None and all its records."""


def is_indexing(store: Store) -> TypeGuard[Indexing]:
    """Return whether a store has an index."""
    # The class is asked, because a wrapper that forwards unknown attributes still has the `append` of a plain store.
    return hasattr(type(store), "session_index")
