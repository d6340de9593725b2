"""Runs a worker from a program. Every agent imports this module, so the SDK is imported inside the function."""

from collections.abc import Callable

from regnexe_core import RegnexeAgent, RegnexeError
from regnexe_plugins.temporal.address import Address, require_extra

CONCURRENCY = 100
GRACE_SECONDS = 25.0


async def run_worker(
    agent: RegnexeAgent,
    url: str,
    *,
    concurrency: int = CONCURRENCY,
    grace_seconds: float = GRACE_SECONDS,
    on_ready: Callable[[], object] = lambda: None,
) -> None:
    """Take steps from Temporal with this agent's plugins, models and store, until cancelled.

    Running steps then have `grace_seconds` to finish. A second cancellation stops them at once.
    `on_ready` is called when polling begins. Raises `RegnexeError` if Temporal or the store cannot be reached.
    """
    require_extra()
    from regnexe_plugins.temporal.polling import poll

    if concurrency < 1:
        raise RegnexeError(f"A worker's concurrency must be 1 or more, not {concurrency}.")
    address = Address.parse(url)
    await agent.asessions(limit=1)  # A store that cannot be opened should fail now, and not in endless retries.
    await poll(agent.worker(), address, concurrency, grace_seconds, on_ready)
