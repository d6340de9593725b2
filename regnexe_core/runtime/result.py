"""How a run ended."""

from dataclasses import dataclass, field
from typing import Any, Self

from regnexe_core.errors import RegnexeError, SessionError
from regnexe_core.journal.records import Status
from regnexe_core.journal.state import Run
from regnexe_core.models.messages import Usage
from regnexe_core.runtime.approvals import Approval, approval_of
from regnexe_core.runtime.structured_output import BadOutput, Output


@dataclass(frozen=True, kw_only=True)
class AgentResult:
    status: Status
    session_id: str
    final_text: str = ""
    output: Any = None
    """The answer as the validated `output_type`."""
    error: str | None = None
    """What went wrong, for "error" and "limit"."""
    pending: list[Approval] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    """Nested runs included."""
    _cause: RegnexeError | None = field(default=None, repr=False, compare=False)

    def raise_for_status(self) -> Self:
        """Raise unless the run completed: the `ModelError` if a model failed, and otherwise a `RegnexeError`."""
        if self.status == "completed":
            return self
        if self.status == "interrupted":
            waiting = ", ".join(each.capability_id for each in self.pending)
            raise SessionError(f"The run waits for approval of {waiting}. Decide with resume().")
        raise self._cause or RegnexeError(self.error or "The run was cancelled.")


def result_of(
    run: Run, session_id: str, output: Output | None = None, cause: RegnexeError | None = None
) -> AgentResult:
    status = run.status or "interrupted"
    value, error = None, run.text if status in ("error", "limit") else None
    if output and status == "completed":
        try:
            value = output.parse(run.text)
        except BadOutput as fault:  # The process that accepted it knew only the schema, and not the type's own checks.
            status, error = "error", f"The model's answer does not fit the output type: {fault}"
    return AgentResult(
        status=status,
        session_id=session_id,
        final_text=run.text if run.status == "completed" else run.partial_text,
        output=value,
        error=error,
        pending=[] if run.parent else [approval_of(call) for call in run.goal.waiting.values()],
        usage=run.usage,
        _cause=cause,
    )
