"""All that one agent gives its runs."""

import json
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field

from regnexe_core.journal.state import Run
from regnexe_core.journal.store import Store
from regnexe_core.marketplace.lifecycle import Activation
from regnexe_core.marketplace.protocol import Marketplace
from regnexe_core.marketplace.tool_sources import ToolSources
from regnexe_core.models.model import Model
from regnexe_core.runtime.active_runs import Drivers, Followers
from regnexe_core.runtime.approvals import Rules
from regnexe_core.runtime.compaction import History
from regnexe_core.runtime.engine import Engine
from regnexe_core.runtime.events import Listener
from regnexe_core.runtime.limits import Limits
from regnexe_core.runtime.middleware import Middleware
from regnexe_core.runtime.structured_output import Output


@dataclass(frozen=True, kw_only=True)
class Host:
    marketplace: Marketplace
    activation: Activation
    connections: ToolSources
    store: Store
    engine: Engine | None
    model: Callable[[Model | str | None], Model]
    """The model for a sub-agent's choice, or the agent's own for None."""
    system_prompt: str
    limits: Limits
    history: History
    pinned: Sequence[str]
    rules: Rules
    listeners: Sequence[Listener]
    middleware: Callable[[], Sequence[Middleware]]
    """Asked for at the first step, since hooks may add to it and importing them takes time."""
    threads: Executor
    """Where blocking tools run."""
    followers: Followers = field(default_factory=Followers)
    drivers: Drivers = field(default_factory=Drivers)
    outputs: dict[str, Output] = field(default_factory=dict)
    """The output types seen so far, by their schema, so that a resumed run gets its type back."""

    def output_of(self, root: Run, given: Output | None = None) -> Output | None:
        schema = root.goal.record.output_schema
        if given and given.schema != schema:
            given = None
        return None if schema is None else given or self.outputs.get(json.dumps(schema)) or Output(schema)
