"""Which of its capabilities a run is offered. A request must not grow with the marketplace."""

import asyncio
from collections.abc import Callable, Sequence
from itertools import zip_longest

from regnexe_core.journal.state import Run
from regnexe_core.plugins.descriptors import CapabilityDescriptor
from regnexe_core.runtime.capabilities.access import find, private_tools, public_scope
from regnexe_core.runtime.context import Host

SEARCH = "regnexe.search_capabilities"
OFFER_ALL_UP_TO = 40
FIRST_OFFER = 16
"""With the search tool and the pinned ones."""
MATCHES_OF_A_LATER_GOAL = 8
Lookup = Callable[[str], CapabilityDescriptor | None]


def offered(host: Host, run: Run, aids: dict[str, CapabilityDescriptor]) -> list[CapabilityDescriptor]:
    """In the order in which they came, so that what is found later goes at the end."""
    private = private_tools(host.marketplace, run)
    if SEARCH not in aids:
        return [*private, *public_scope(host.marketplace, run), *aids.values()]
    in_scope = _lookup(host, run)
    ids = dict.fromkeys([SEARCH, *host.pinned, *run.conversation.found])
    return [*private, *filter(None, (aids.get(id) or in_scope(id) for id in ids))]


async def matches_of_goal(host: Host, run: Run) -> tuple[str, ...]:
    """The ids to bring into the offer before a request: none, unless the run has too much to be offered all."""
    if SEARCH in run.conversation.found:
        first, room = [], 0 if run.replies else MATCHES_OF_A_LATER_GOAL
    elif len(public_scope(host.marketplace, run)) > OFFER_ALL_UP_TO:
        first, room = [SEARCH], FIRST_OFFER - 1 - len(host.pinned)
    else:
        return ()
    task = run.conversation.task
    found = await search(host, run, [task.text], room) if task and room > 0 else []
    return (*first, *(each.capability_id for each in found))


async def search(host: Host, run: Run, queries: Sequence[str], limit: int) -> list[CapabilityDescriptor]:
    """Among what this run may call. Each query's best comes before any query's second."""
    in_scope = _lookup(host, run)

    def best(query: str) -> list[CapabilityDescriptor]:
        asked = limit
        while True:  # The marketplace does not know the run's scope, so ask for more until enough of it is in.
            ranked = host.marketplace.search(query, limit=asked)
            usable = [each for each in ranked if in_scope(each.capability_id)]
            if len(usable) >= limit or len(ranked) < asked:
                return usable
            asked *= 8

    rankings = await asyncio.to_thread(lambda: [best(query) for query in queries])
    merged = {each.capability_id: each for rank in zip_longest(*rankings) for each in rank if each}
    return list(merged.values())[:limit]


def _lookup(host: Host, run: Run) -> Lookup:
    if run.parent is None:
        return lambda id: find(host.marketplace, run, id)
    return {each.capability_id: each for each in public_scope(host.marketplace, run)}.get
