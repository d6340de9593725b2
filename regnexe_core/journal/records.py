"""The records of a journal, and their stored form. Every later release must read what this one writes."""

import json
import time
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal, get_args

from pydantic import TypeAdapter

from regnexe_core.errors import UnreadableJournal
from regnexe_core.models.messages import Json, Reply, Usage

FORMAT = 1
Status = Literal["completed", "interrupted", "cancelled", "limit", "error"]
Reason = Literal["requires_approval", "outcome_unknown"]
Verdict = Literal["approve", "reject", "edit", "respond"]


@dataclass(frozen=True)
class Child:
    """A child run to be: a skill or a sub-agent if it has a `capability_id`, and otherwise a temporary one."""

    task: str
    name: str
    capability_id: str | None = None
    system_prompt: str = ""
    tools: tuple[str, ...] | None = None
    without: tuple[str, ...] = ()
    failure_prefix: str = ""
    found: tuple[str, ...] = ()


@dataclass(frozen=True)
class Direct:
    """The call with which a person began a run. Its result is the answer or, if `inline`, what the model answers."""

    capability_id: str
    arguments: Json
    inline: bool = False


@dataclass(frozen=True)
class Turn:
    """Something that was said before the session began."""

    by_model: bool
    text: str


@dataclass(frozen=True)
class _Record:
    at: float = field(default_factory=time.time, kw_only=True)


@dataclass(frozen=True)
class GoalSet(_Record):
    """Starts a root run, which goes on with the session's conversation."""

    run: str
    task: str
    nonce: str
    """Makes the ids of approvals and the idempotency keys of this run unlike those of any other."""
    named: bool
    """Whether the user chose the session's id."""
    output_schema: Json | None = None
    max_result_chars: int | None = None
    """The model sees so much of a result at a time."""
    memory: str = ""
    """Notes on the user's earlier sessions."""
    direct: Direct | None = None
    earlier: tuple[Turn, ...] = ()
    rules: dict[str, bool] = field(default_factory=dict)
    """The approval rules of the host that set it, which hold wherever the run is carried on."""
    terms: Json | None = None
    """For the workers, if an engine drives the run."""


@dataclass(frozen=True)
class ChildStarted(_Record):
    run: str
    task: str
    call: str


@dataclass(frozen=True)
class ModelRequested(_Record):
    run: str
    model: str
    found: tuple[str, ...] = ()
    """Capabilities that are offered from this request on."""


@dataclass(frozen=True)
class ModelReplied(_Record):
    run: str
    reply: Reply
    capability_ids: tuple[str, ...]
    """What the name in each of the reply's calls stood for."""


@dataclass(frozen=True)
class AnswerRefused(_Record):
    """The answer did not fit the output type, and `text` tells the model so."""

    run: str
    text: str


@dataclass(frozen=True)
class Overflowed(_Record):
    """The model refused the conversation as too long, in these words."""

    run: str
    text: str


@dataclass(frozen=True)
class Compacted(_Record):
    """From here on the model sees `summary`, which may be empty, in place of the first `cut` messages."""

    run: str
    cut: int
    summary: str = ""
    usage: Usage = field(default_factory=Usage)


@dataclass(frozen=True)
class ApprovalRequested(_Record):
    call: str
    approval: str
    arguments: Json
    reason: Reason


@dataclass(frozen=True)
class Decided(_Record):
    approval: str
    verdict: Verdict
    text: str = ""
    arguments: Json | None = None


@dataclass(frozen=True)
class CallStarted(_Record):
    call: str
    arguments: Json
    repeatable: bool


@dataclass(frozen=True)
class Delegated(_Record):
    """The call is to be answered with the results of these children."""

    call: str
    children: tuple[Child, ...]
    in_order: bool = False


@dataclass(frozen=True)
class CallFinished(_Record):
    call: str
    text: str
    is_error: bool = False
    found: tuple[str, ...] = ()
    """Capabilities that are offered from here on."""
    whole: bool = False
    """Never shortened for the model."""


@dataclass(frozen=True)
class RunFinished(_Record):
    run: str
    status: Status
    text: str = ""
    """The answer, or what went wrong."""


@dataclass(frozen=True)
class RunResumed(_Record):
    run: str
    terms: Json | None = None


Record = (
    GoalSet
    | ChildStarted
    | ModelRequested
    | ModelReplied
    | AnswerRefused
    | Overflowed
    | Compacted
    | ApprovalRequested
    | Decided
    | CallStarted
    | Delegated
    | CallFinished
    | RunFinished
    | RunResumed
)
_TYPES = {kind.__name__: kind for kind in get_args(Record)}


def _fields(value: Any) -> Json:
    return {name: getattr(value, name) for name in value.__dataclass_fields__}


# ASCII only, so that any text, even with a NUL or half a surrogate pair, fits any store.
_ENCODER = json.JSONEncoder(default=_fields, separators=(",", ":"))


def encode(record: Record) -> str:
    return _ENCODER.encode({"v": FORMAT, "type": type(record).__name__, **vars(record)})


def decode(text: str) -> Record:
    try:
        data = json.loads(text)
        check_format(data["v"], "This session")
        return _reader(data["type"]).validate_python(data)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise UnreadableJournal(f"This session has a damaged record: {text[:80]!r}") from error


def check_format(version: int, subject: str) -> None:
    if version > FORMAT:
        raise UnreadableJournal(
            f"{subject} has format {version}, and this Regnexe reads up to {FORMAT}. Upgrade Regnexe."
        )


@cache
def _reader(name: str) -> TypeAdapter[Record]:
    return TypeAdapter(_TYPES[name])
