"""The index: what lists show of sessions, approvals, decisions and usage."""

from dataclasses import dataclass
from datetime import date

from regnexe_core.journal.records import Reason, Verdict
from regnexe_core.journal.store import SessionKey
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
