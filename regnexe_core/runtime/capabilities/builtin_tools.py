"""The framework's own tools. A run is offered one only once there is a use for it."""

import asyncio
from collections.abc import Iterable
from functools import cache
from typing import Annotated, Self

from pydantic import Field, NonNegativeInt

from regnexe_core.errors import ToolError
from regnexe_core.journal.fold import page
from regnexe_core.journal.state import Run
from regnexe_core.plugins.decorators import agent_tool, plugin
from regnexe_core.plugins.descriptors import CapabilityDescriptor
from regnexe_core.plugins.scanner import describe
from regnexe_core.runtime.capabilities.access import agent_of, find, public
from regnexe_core.runtime.capabilities.offer import FIRST_OFFER, search
from regnexe_core.runtime.capabilities.prompt import named
from regnexe_core.runtime.capabilities.skill_files import read_bundled
from regnexe_core.runtime.work import Work

READ_SKILL_FILE = "regnexe.read_skill_file"
MATCHES_OF_A_QUERY = 5


class Found(str):
    """A result that is never shortened, and may bring capabilities into the offer. To middleware it is the text."""

    ids: tuple[str, ...]

    def __new__(cls, text: str, ids: Iterable[str] = ()) -> Self:
        found = super().__new__(cls, text)
        found.ids = tuple(ids)
        return found


@plugin("regnexe")
class Aids:
    """Made anew for each call, since these tools see the run, as no plugin does."""

    def __init__(self, work: Work, run: Run) -> None:
        self._work, self._run = work, run

    @agent_tool(read_only=True)
    async def search_capabilities(self, queries: Annotated[list[str], Field(min_length=1, max_length=16)]) -> Found:
        """Find more tools. Those you see are a few of many, so search before you say that something cannot be done.

        What is found can be called from your next reply on.

        Args:
            queries: A few words for each thing that you need to do.
        """
        found = await search(self._work.host, self._run, queries, min(MATCHES_OF_A_QUERY * len(queries), FIRST_OFFER))
        lines = [f"{name}: {' '.join(each.description[:200].split())}" for name, each in named(found).items()]
        text = "You can now call:\n" + "\n".join(lines) if lines else "Nothing matches. Try other words."
        return Found(text, (each.capability_id for each in found))

    @agent_tool("Read on in a result that was shortened.", read_only=True)
    async def read_result(self, id: str, offset: NonNegativeInt) -> Found:
        call = self._work.journal.state.calls.get(id)
        if call is None or call.result is None or call.run.conversation is not self._run.conversation:
            raise ToolError(f"There is no result {id!r} in this conversation.")
        return Found(page(call, offset) or f"The result has only {len(call.result.text)} characters.")

    @agent_tool("Read a file that comes with a skill.", read_only=True)
    async def read_skill_file(self, skill: str, path: str) -> str:
        marketplace, id = self._work.host.marketplace, skill.replace("__", ".")
        own = agent_of(marketplace, self._run)
        found = own if own and own.capability_id == id else find(marketplace, self._run, id)
        if self._run.parent is None:
            found = public(marketplace, id)  # Also one that a person started.
        if found is None:
            raise ToolError(f"There is no skill {skill!r} here.")
        return await asyncio.to_thread(read_bundled, found, path)


def aids_of(run: Run) -> dict[str, CapabilityDescriptor]:
    """Those that this run has been given, by id."""
    return {id: _all()[id] for id in run.conversation.found if id.startswith("regnexe.") and id in _all()}


@cache
def _all() -> dict[str, CapabilityDescriptor]:
    return {each.capability_id: each for each in describe(Aids.__new__(Aids)).capabilities}
