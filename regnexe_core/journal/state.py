"""What a journal says, as objects. Only the fold changes them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from hashlib import sha256

from regnexe_core.journal.conversation import Conversation
from regnexe_core.journal.records import (
    NO_USAGE,
    ApprovalRequested,
    CallFinished,
    Child,
    Decided,
    Delegated,
    FileRef,
    GoalSet,
    Planned,
    Reflected,
    Status,
    Steered,
    ToolVersion,
)
from regnexe_core.journal.settings import RunSettings, Strategy
from regnexe_core.models.inline_reasoning import split_reasoning
from regnexe_core.models.messages import Json, Reply, Stop, ToolCall, Usage


@dataclass(eq=False)
class Goal:
    """What a root run shares with all the runs below it."""

    record: GoalSet
    last_at: float
    """When the run last recorded something."""
    seconds: float = 0
    """The time spent at work up to `last_at`. Waiting for an approval or a resumption is left out."""
    requests: int = 0
    resumptions: int = 0
    failures: int = 0
    """How many calls in a row have failed, at any depth."""
    settings: RunSettings | None = None
    """The settings of the latest client to start or resume the run, if that client uses an engine."""
    waiting: dict[str, "Call"] = field(default_factory=dict)
    """The calls that wait for a person, by the id of their approval."""


@dataclass(eq=False)
class Round:
    """One round of the plan strategy: its plan, what was done, and the verdict on that."""

    planned: Planned
    allowed_ids: set[str]
    """What the plan picked, and what inline skills have added since."""
    calls: list["Call"] = field(default_factory=list)
    answer: str = ""
    reflected: Reflected | None = None
    is_steered: bool = False
    """The user gave a further instruction after its answer, so another round follows whatever its verdict."""

    @property
    def is_over(self) -> bool:
        """Whether the round has been judged, or a further instruction from the user has ended it."""
        return self.reflected is not None or self.is_steered


@dataclass(eq=False)
class Run:
    """The work on one goal, or on the task of a skill, a sub-agent or a temporary child."""

    id: str
    goal: Goal
    conversation: Conversation
    parent: "Call | None" = None
    child: Child | None = None
    path: tuple[str, ...] = ()
    status: Status | None = None
    """None while the run is unfinished."""
    text: str = ""
    """The answer, or what went wrong."""
    ended_at: int = 0
    """The length of the journal when the run last got a status."""
    partial_text: str = ""
    """The last answer of a run that did not complete, such as one that was cut off."""
    usage: Usage = NO_USAGE
    """The usage of this run and of the runs below it."""
    replies: int = 0
    stop: Stop | None = None
    """Why the model's last reply ended."""
    asking: bool = False
    """A model request has started and has no outcome."""
    calls: list["Call"] = field(default_factory=list)
    """The calls of the last reply, until all of them have results."""
    unfinished_calls: int = 0
    all_calls: list["Call"] = field(default_factory=list)
    asked_for: Counter[str] = field(default_factory=Counter)
    """How often the model has asked for each combination of capability and arguments."""
    restricting_skills: set[str] = field(default_factory=set)
    """The inline skills with `disallowed_tools` that the run has called. It may no longer use those tools."""
    direct: "Call | None" = None
    """The `DirectCall` with which a person began this run. It is not in the model's conversation."""
    answer: Reply | None = None
    """A reply that leads to no call, until it is accepted or refused."""
    paused_text: str = ""
    """The start of the answer, if the vendor paused the model's turn."""
    refusals: int = 0
    """How many answers did not fit the output type."""
    unusable_replies: int = 0
    """How many replies in a row were unusable."""
    discarded_because: str = ""
    """Why the last summary or plan was unusable, if it was."""
    steering: list[Steered] = field(default_factory=list)
    """The user's further instructions that no request has held yet."""
    said_by_user: list[str] = field(default_factory=list)
    """What the user has said since the goal: further instructions, and answers to the judge's questions."""
    effects: list["Call"] = field(default_factory=list)
    """The calls here and below that started and are not safe to repeat."""
    files: list[FileRef] = field(default_factory=list)
    """The files that tools returned here and below."""
    strategy: Strategy | None = None
    rounds: list[Round] = field(default_factory=list)
    escalation: "Call | None" = None
    """The call that holds the judge's latest question to the user. No model has seen it."""

    @property
    def output_schema(self) -> Json | None:
        """The JSON Schema that the run's answer must fit, if there is one."""
        return self.child.output_schema if self.child else self.goal.record.output_schema

    @property
    def answer_text(self) -> str:
        """The model's answer so far, joined across pauses and without reasoning."""
        return split_reasoning(self.paused_text + self.answer.text if self.answer else self.paused_text)[1]

    @property
    def round(self) -> Round | None:
        """The round that is under way, if the run has the plan strategy."""
        return self.rounds[-1] if self.rounds and not self.rounds[-1].is_over else None

    def lineage(self) -> Iterator["Run"]:
        """Yield this run, its caller, and so on up to the root."""
        run: Run | None = self
        while run:
            yield run
            run = run.parent.run if run.parent else None


@dataclass(eq=False)
class Call:
    """One call of a capability, from the model's request to its result."""

    id: str
    """An id of our own, since vendors reuse theirs."""
    run: Run
    request: ToolCall
    capability_id: str
    arguments: Json
    """The model's arguments, until middleware or a person changes them."""
    occurrence: int = 1
    """How many times the run has asked for this capability with these arguments, this call included."""
    truncated: bool = False
    edited: bool = False
    approval: ApprovalRequested | None = None
    """The latest request for a person's decision on this call."""
    approvals: int = 0
    decision: Decided | None = None
    version: ToolVersion | None = None
    """The tool as it was when a person was last asked about it, or when it last started."""
    started: bool = False
    """The tool was started, and nobody has been asked about it since."""
    attempts: int = 0
    repeatable: bool = False
    delegated: Delegated | None = None
    children: list[Run] = field(default_factory=list)
    result: CallFinished | None = None

    @property
    def waits(self) -> bool:
        """Whether a person has been asked about this call, and has not decided yet."""
        return self.approval is not None and self.decision is None

    @property
    def is_ready(self) -> bool:
        """The call has yet to be made, and nothing holds it."""
        return not (self.result or self.waits or self.delegated)

    @property
    def in_doubt(self) -> bool:
        """The call may have had an effect that no record shows."""
        return self.started and not self.repeatable and not self.result and not self.delegated

    def key(self, salt: str = "") -> str:
        """Return a name for this call that is the same in every process, and unlike that of any other call."""
        return sha256(f"{self.run.goal.record.nonce} {self.id} {salt}".encode()).hexdigest()[:32]


@dataclass(eq=False)
class SessionState:
    """All that a session's records say: its conversation, runs, calls, approvals and files."""

    conversation: Conversation = field(default_factory=Conversation)
    roots: list[Run] = field(default_factory=list)
    runs: dict[str, Run] = field(default_factory=dict)
    calls: dict[str, Call] = field(default_factory=dict)
    approvals: dict[str, Call] = field(default_factory=dict)
    """The call behind each approval that was ever requested."""
    requests: dict[str, ApprovalRequested] = field(default_factory=dict)
    decisions: dict[str, Decided] = field(default_factory=dict)
    files: dict[str, FileRef] = field(default_factory=dict)
    """Every file of the session, by its digest."""
    texts: dict[str, str] = field(default_factory=dict)
    """The latest system prompts and lists of tools that were recorded, by their hash."""
    direct_ids: set[str] = field(default_factory=set)
    """The capabilities with which a person began a goal."""
    title: str = ""
    """The title that the user gave, or else the start of the first goal."""
    length: int = 0
    """How many records were folded."""
    active: bool = False
    """There is work to do, whether or not anyone is doing it."""

    @property
    def root(self) -> Run | None:
        """The run of the latest goal."""
        return self.roots[-1] if self.roots else None

    def add_earlier_goals(self, earlier: "SessionState") -> None:
        """Complete a state that began at a snapshot. `earlier` is the fold of the records before that snapshot."""
        for root in earlier.roots:
            root.status, root.conversation = root.status or "cancelled", self.conversation
        self.roots[:0] = earlier.roots
        self.runs |= earlier.runs
        self.calls |= earlier.calls
        self.approvals |= earlier.approvals
        self.requests |= earlier.requests
        self.decisions |= earlier.decisions
        self.files = earlier.files | self.files
