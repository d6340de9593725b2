"""Limits on one goal, with all the runs below it."""

import time
from dataclasses import dataclass

from regnexe_core.errors import RegnexeError
from regnexe_core.journal.state import Run

_ADVICE = "Raise it with with_limits() and resume, or give a new goal."


@dataclass(frozen=True)
class Limits:
    max_steps: int | None = 100
    max_total_tokens: int | None = None
    max_depth: int | None = 5
    timeout: float | None = 3600

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not (
                isinstance(value, int | float) and (value > 0 or (name, value) == ("max_depth", 0))
            ):
                raise RegnexeError(f"The limit {name} is {value!r}. Give a positive number, or None for no limit.")

    def spent(self, root: Run) -> str | None:
        """Why no further model request may start, if that is so."""
        if self.max_steps is not None and root.goal.requests >= self.max_steps:
            return f"The run reached max_steps={self.max_steps} model requests. {_ADVICE}"
        if self.max_total_tokens is not None and root.usage.total_tokens >= self.max_total_tokens:
            return f"The run reached max_total_tokens={self.max_total_tokens}. {_ADVICE}"
        return None

    def seconds_left(self, root: Run) -> float | None:
        return None if self.timeout is None else self.timeout - root.goal.seconds - (time.time() - root.goal.last_at)

    @property
    def out_of_time(self) -> str:
        return f"The run reached its timeout of {self.timeout:g} seconds. {_ADVICE}"
