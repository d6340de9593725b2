"""What a journal says, as objects. Only the fold changes them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from hashlib import sha256

from regnexe_core.journal.conversation import Conversation
from regnexe_core.journal.records import ApprovalRequested, CallFinished, Child, Decided, Delegated, GoalSet, Status
from regnexe_core.models.messages import Json, Reply, ToolCall, Usage


@dataclass(eq=False)
class Goal:
    """What a root run shares with all the runs below it."""

    record: GoalSet
    last_at: float
    seconds: float = 0
    """Time at work up to `last_at`. Waiting for approval, or for a resumption, is left out."""
    requests: int = 0
    resumptions: int = 0
    terms: Json | None = None
    """Those of the latest client to start or resume it, if that one uses an engine."""
    waiting: dict[str, "Call"] = field(default_factory=dict)
    """By the id of the approval."""


@dataclass(eq=False)
class Run:
    id: str
    goal: Goal
    conversation: Conversation
    parent: "Call | None" = None
    child: Child | None = None
    path: tuple[str, ...] = ()
    status: Status | None = None
    text: str = ""
    """The answer, or what went wrong."""
    ended_at: int = 0
    """The length of the journal when it last got a status."""
    partial_text: str = ""
    """The last answer of a run that did not complete: one that was cut off, or did not fit the output type."""
    usage: Usage = field(default_factory=Usage)
    """Runs below included."""
    replies: int = 0
    asking: bool = False
    """A model request has started and has no outcome."""
    calls: list["Call"] = field(default_factory=list)
    """Those of the last reply, until all have results."""
    direct: "Call | None" = None
    """The call with which a person began this run. No model has seen it."""
    answer: Reply | None = None
    """A reply without calls that is not yet accepted or refused."""
    refusals: int = 0
    effects: list["Call"] = field(default_factory=list)
    """The calls here and below that started and are not safe to repeat."""

    def lineage(self) -> Iterator["Run"]:
        """This run, its caller, and so on up to the root."""
        run: Run | None = self
        while run:
            yield run
            run = run.parent.run if run.parent else None


@dataclass(eq=False)
class Call:
    id: str
    """Our own, since vendors reuse theirs."""
    run: Run
    request: ToolCall
    capability_id: str
    arguments: Json
    """The model's, until middleware or a person changes them."""
    truncated: bool = False
    approval: ApprovalRequested | None = None
    decision: Decided | None = None
    started: bool = False
    """The tool was started, and nobody has been asked about it since."""
    attempts: int = 0
    repeatable: bool = False
    delegated: Delegated | None = None
    children: list[Run] = field(default_factory=list)
    result: CallFinished | None = None

    @property
    def waits(self) -> bool:
        return self.approval is not None and self.decision is None

    @property
    def in_doubt(self) -> bool:
        """It may have had an effect that no record shows."""
        return self.started and not self.repeatable and not self.result and not self.delegated

    def key(self, salt: str = "") -> str:
        """A name for this call that is the same in every process, and unlike that of any other."""
        return sha256(f"{self.run.goal.record.nonce} {self.id} {salt}".encode()).hexdigest()[:32]


@dataclass(eq=False)
class SessionState:
    conversation: Conversation = field(default_factory=Conversation)
    roots: list[Run] = field(default_factory=list)
    runs: dict[str, Run] = field(default_factory=dict)
    calls: dict[str, Call] = field(default_factory=dict)
    approvals: dict[str, Call] = field(default_factory=dict)
    decisions: dict[str, Decided] = field(default_factory=dict)
    length: int = 0
    """How many records were folded."""
    active: bool = False
    """There is work to do, whether or not anyone is doing it."""

    @property
    def root(self) -> Run | None:
        """The run of the latest goal."""
        return self.roots[-1] if self.roots else None
