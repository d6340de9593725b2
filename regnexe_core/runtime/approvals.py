"""Which calls wait for a person, and what that person can say."""

import json
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from regnexe_core.errors import PluginError, ToolError, did_you_mean
from regnexe_core.journal.records import ApprovalRequested, Decided, Reason
from regnexe_core.journal.state import Call
from regnexe_core.plugins.results import result_text


@dataclass(frozen=True)
class Decision:
    """What the methods of an `Approval` return. It takes effect when it is given to `resume`."""

    _record: Decided


@dataclass(frozen=True)
class Approval:
    """A call that waits for a decision."""

    id: str
    capability_id: str
    arguments: dict[str, Any]
    reason: Reason
    path: tuple[str, ...] = ()
    """The skills and sub-agents inside which the call was made."""

    def approve(self) -> Decision:
        """Run the call as it was shown. After "outcome_unknown", that may be for the second time."""
        return Decision(Decided(self.id, "approve"))

    def reject(self, message: str = "") -> Decision:
        """Do not run it, and tell the model why."""
        return Decision(Decided(self.id, "reject", message))

    def edit(self, arguments: Mapping[str, Any]) -> Decision:
        """Run it with these arguments in place of all the model's."""
        if not isinstance(arguments, Mapping):
            raise ToolError(f"edit() takes the arguments as a dict, not as {type(arguments).__name__}.")
        return Decision(Decided(self.id, "edit", arguments=json.loads(result_text(dict(arguments)))))

    def respond(self, result: Any) -> Decision:
        """Do not run it, and give the model this as its result."""
        return Decision(Decided(self.id, "respond", result_text(result)))


def approval_of(call: Call) -> Approval:
    assert call.approval
    request = call.approval
    return Approval(request.approval, call.capability_id, deepcopy(request.arguments), request.reason, call.run.path)


def ask_about(call: Call, arguments: dict[str, Any], reason: Reason) -> ApprovalRequested:
    # Each attempt gets an id of its own, so that a decision repeated after a crash cannot run the call again.
    return ApprovalRequested(call.id, call.key(f"approval {call.attempts}")[:16], arguments, reason)


class Rules:
    """The host's word on which capabilities need approval, by id or glob."""

    def __init__(self, rules: Mapping[str, bool]) -> None:
        for pattern, value in rules.items():
            if not isinstance(value, bool):
                raise PluginError(f"The approval rule {pattern!r} is {value!r}. Give True or False.")
        self.given = dict(rules)
        # The glob that spells out most wins and, between equals, the one that asks.
        self._globs = sorted(rules, key=lambda pattern: (-len(pattern.replace("*", "")), not rules[pattern]))

    def ruling_on(self, call: Call) -> bool | None:
        """The rules that the run's goal was set under hold too. Where the two differ, the one that asks wins."""
        recorded = call.run.goal.record.rules
        if recorded == self.given:
            return self.ruling(call.capability_id)
        rulings = self.ruling(call.capability_id), Rules(recorded).ruling(call.capability_id)
        return True if True in rulings else False if False in rulings else None

    def ruling(self, capability_id: str) -> bool | None:
        if capability_id in self.given:
            return self.given[capability_id]
        return next((self.given[glob] for glob in self._globs if fnmatchcase(capability_id, glob)), None)

    def unmatched(self, ids: Iterable[str], connecting: Sequence[str] = ()) -> list[str]:
        """A message for each rule that matches none of `ids`, and can match nothing of the `connecting` plugins."""
        known = set(ids) if self.given else set()
        return [
            f"The approval rule {pattern!r} matches no capability."
            + (did_you_mean(pattern, sorted(known)) or " Correct it or remove it.")
            for pattern in self.given
            if pattern not in known and not any(fnmatchcase(id, pattern) for id in known)
            if not any(_may_match(pattern, f"{id}.") for id in connecting)
        ]


def _may_match(pattern: str, prefix: str) -> bool:
    """Whether an id that starts with `prefix` could match."""
    fixed, star, _ = pattern.partition("*")
    return fixed.startswith(prefix) or (bool(star) and prefix.startswith(fixed))
