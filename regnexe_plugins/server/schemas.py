"""The bodies of requests and responses, which make the OpenAPI document."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from regnexe_core import AgentResult, Approval, CapabilityType, Decision, DirectCall, Event
from regnexe_core.extend import Usage

Ending = Literal["completed", "interrupted", "error", "limit", "cancelled"]
Status = Literal["new", "running", Ending]
# What can be one segment of a URL's path, which dots alone cannot.
SessionId = Annotated[str, Field(max_length=512, pattern=r"^\.*[^./\x00-\x1f][^/\x00-\x1f]*$")]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class NewSession(Body):
    session_id: SessionId | None = None


class Resumption(Body):
    wait: bool = False


class NewRun(Body):
    """A goal, or a call of one public capability, which passes its gates."""

    goal: str | None = None
    capability_id: str | None = None
    arguments: dict[str, Any] = {}
    wait: bool = False

    @model_validator(mode="after")
    def _has_one_aim(self) -> Self:
        if (self.goal is None) == (self.capability_id is None) or (self.goal is not None and self.arguments):
            raise ValueError("give either goal, or capability_id with its arguments")
        return self

    def aim(self) -> str | DirectCall:
        return DirectCall(self.capability_id or "", self.arguments) if self.goal is None else self.goal


class Verdict(Body):
    id: str
    verdict: Literal["approve", "reject", "edit", "respond"]
    message: str | None = None
    arguments: dict[str, Any] | None = None
    result: Any = None

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        # To ignore the arguments of an "approve" would run the call that the person meant to change.
        if (self.verdict == "edit") != (self.arguments is not None):
            raise ValueError("the verdict 'edit' needs arguments, and no other takes them")
        if self.verdict == "respond" and "result" not in self.model_fields_set:
            raise ValueError("the verdict 'respond' needs a result")
        return self

    def on(self, approval: Approval) -> Decision:
        match self.verdict:
            case "approve":
                return approval.approve()
            case "reject":
                return approval.reject(self.message or "")
            case "edit":
                return approval.edit(self.arguments or {})
            case "respond":
                return approval.respond(self.result)


class Decisions(Body):
    decisions: list[Verdict] = Field(min_length=1)
    wait: bool = False


@dataclass
class Error:
    message: str
    type: str


@dataclass
class Failure:
    error: Error


@dataclass
class Me:
    user_id: str


@dataclass
class Created:
    session_id: str


@dataclass
class Started:
    session_id: str
    after: int


@dataclass
class Cancelled:
    cancelled: bool


@dataclass
class Result:
    status: Ending
    session_id: str
    final_text: str
    output: Any
    error: str | None
    pending: list[Approval]
    usage: Usage

    @classmethod
    def of(cls, result: AgentResult) -> Self:
        return cls(**{name: getattr(result, name) for name in cls.__annotations__})


@dataclass
class SessionSummary:
    session_id: str
    updated_at: float
    title: str
    status: Status


@dataclass
class SessionDetail:
    session_id: str
    status: Status
    result: Result | None
    pending: list[Approval]
    events: list[Event]


@dataclass(frozen=True, kw_only=True)
class SessionApproval(Approval):
    session_id: str


@dataclass
class Capability:
    """What any user may know of one. It leaves out prompts and paths."""

    capability_id: str
    plugin_id: str
    type: CapabilityType
    name: str
    description: str
    tags: list[str]
    parameters: dict[str, Any]
    context: Literal["fork", "inline"] | None
    read_only: bool
    idempotent: bool
    requires_approval: bool
    timeout: float | None
    allowed_tools: list[str]
    model: str | None
    model_invocable: bool


@dataclass
class OwnedTool:
    name: str
    description: str


@dataclass
class SubAgent(Capability):
    owns: list[OwnedTool]


@dataclass
class Plugin:
    plugin_id: str
    name: str
    version: str
    description: str
    tags: list[str]
    capabilities: list[SubAgent | Capability]


@dataclass
class Problem:
    source: str
    reason: str


@dataclass
class PluginPage:
    plugins: list[Plugin]
    total: int
    problems: list[Problem]
