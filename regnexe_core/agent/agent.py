"""The agent."""

import asyncio
import json
import os
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, Self

from regnexe_core.agent.session import Session
from regnexe_core.concurrency.background_loop import BackgroundLoop
from regnexe_core.errors import PluginError, SessionError, ToolError
from regnexe_core.journal.export import parse_export, restore
from regnexe_core.journal.store import SessionInfo, SessionKey
from regnexe_core.marketplace.protocol import Marketplace
from regnexe_core.plugins.context import ToolContext
from regnexe_core.plugins.descriptors import CapabilityType, plugin_of
from regnexe_core.plugins.results import ChildRuns, DirectCall, result_text
from regnexe_core.runtime.approvals import Approval, Decision
from regnexe_core.runtime.capabilities.access import public
from regnexe_core.runtime.context import Host
from regnexe_core.runtime.events import Event
from regnexe_core.runtime.middleware import ToolStep, through
from regnexe_core.runtime.result import AgentResult
from regnexe_core.runtime.sessions.engine_worker import Worker
from regnexe_core.runtime.steps.tool_code import bound_tool, stop_uninstalled

Decisions = Decision | Iterable[Decision]


class RegnexeAgent:
    """Made by `RegnexeAgentBuilder`. One agent serves any number of sessions, threads and event loops.

    The methods that take a session's identity are short for those of `Session`.
    """

    def __init__(self, host: Host, closers: Sequence[Callable[[], Awaitable[None]]]) -> None:
        self._host, self._closers = host, closers
        self._background = BackgroundLoop()
        # Tied to the host, which sessions hold too, so that an agent nobody closed leaves no thread behind.
        weakref.finalize(host, self._background.stop, join=False)

    @property
    def marketplace(self) -> Marketplace:
        return self._host.marketplace

    def connect(self) -> None:
        """Ask MCP servers and their like for their tools now. Otherwise the first run or call does."""
        self._background.run(self.aconnect())

    async def aconnect(self) -> None:
        await self._host.connections.connect()

    def worker(self) -> Worker:
        """For engines: this agent's plugins and models, as the two operations of the loop."""
        return Worker(self._host)

    def create_session(
        self, app_id: str = "default", user_id: str = "default", session_id: str | None = None
    ) -> Session:
        """A new session or, given its `session_id`, one that exists."""
        return Session(self._host, self._background, app_id, user_id, session_id)

    def restore_session(self, exported: str, *, app_id: str | None = None, user_id: str | None = None) -> Session:
        """Open what `Session.serialize` wrote, under the identity in it. It never replaces a session that is here.

        Give `app_id` and `user_id` when the text comes from a user: it is refused if it is someone else's.
        """
        return self._background.run(self.arestore_session(exported, app_id=app_id, user_id=user_id))

    async def arestore_session(
        self, exported: str, *, app_id: str | None = None, user_id: str | None = None
    ) -> Session:
        key, records, active = parse_export(exported)
        if app_id not in (None, key.app_id) or user_id not in (None, key.user_id):
            raise SessionError("This session belongs to another user or app.")
        session = self.create_session(*key)
        await restore(self._host.store, key, records, active)
        return session

    def sessions(
        self,
        app_id: str | None = "default",
        user_id: str | None = "default",
        limit: int | None = None,
        *,
        active: bool = False,
    ) -> list[SessionInfo]:
        """The latest first. None stands for any app or user. `active` gives those that a restart should resume."""
        return self._background.run(self.asessions(app_id, user_id, limit, active=active))

    async def asessions(
        self,
        app_id: str | None = "default",
        user_id: str | None = "default",
        limit: int | None = None,
        *,
        active: bool = False,
    ) -> list[SessionInfo]:
        return await self._host.store.sessions(app_id, user_id, limit=limit, active=active)

    def invoke(
        self,
        goal: str | DirectCall,
        app_id: str = "default",
        user_id: str = "default",
        session_id: str | None = None,
        output_type: Any = None,
    ) -> AgentResult:
        """Work on a goal. A failure during the run is a result; a fault of set-up raises."""
        return self.create_session(app_id, user_id, session_id).invoke(goal, output_type=output_type)

    async def ainvoke(
        self,
        goal: str | DirectCall,
        app_id: str = "default",
        user_id: str = "default",
        session_id: str | None = None,
        output_type: Any = None,
    ) -> AgentResult:
        return await self.create_session(app_id, user_id, session_id).ainvoke(goal, output_type=output_type)

    def astream(
        self,
        goal: str | DirectCall,
        app_id: str = "default",
        user_id: str = "default",
        session_id: str | None = None,
        output_type: Any = None,
    ) -> AsyncIterator[Event]:
        return self.create_session(app_id, user_id, session_id).astream(goal, output_type=output_type)

    def resume(
        self,
        decisions: Decisions = (),
        *,
        app_id: str = "default",
        user_id: str = "default",
        session_id: str,
        output_type: Any = None,
    ) -> AgentResult:
        return self.create_session(app_id, user_id, session_id).resume(decisions, output_type=output_type)

    async def aresume(
        self,
        decisions: Decisions = (),
        *,
        app_id: str = "default",
        user_id: str = "default",
        session_id: str,
        output_type: Any = None,
    ) -> AgentResult:
        return await self.create_session(app_id, user_id, session_id).aresume(decisions, output_type=output_type)

    def pending(self, *, app_id: str = "default", user_id: str = "default", session_id: str) -> list[Approval]:
        return self.create_session(app_id, user_id, session_id).pending()

    async def apending(self, *, app_id: str = "default", user_id: str = "default", session_id: str) -> list[Approval]:
        return await self.create_session(app_id, user_id, session_id).apending()

    def cancel(self, *, app_id: str = "default", user_id: str = "default", session_id: str) -> bool:
        return self.create_session(app_id, user_id, session_id).cancel()

    async def acancel(self, *, app_id: str = "default", user_id: str = "default", session_id: str) -> bool:
        return await self.create_session(app_id, user_id, session_id).acancel()

    def call(
        self,
        capability_id: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        app_id: str = "default",
        user_id: str = "default",
        session_id: str = "",
    ) -> Any:
        """The host's own call of a public tool: no model, no gate and no journal. Raises `ToolError`."""
        call = self.acall(capability_id, arguments, app_id=app_id, user_id=user_id, session_id=session_id)
        return self._background.run(call)

    async def acall(
        self,
        capability_id: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        app_id: str = "default",
        user_id: str = "default",
        session_id: str = "",
    ) -> Any:
        if not (known := public(self.marketplace, capability_id)) or plugin_of(known).connects:
            await self.aconnect()
        try:
            capability = self.marketplace.resolve(capability_id)
        except PluginError as error:
            raise ToolError(self._host.connections.why_down(capability_id) or str(error)) from None
        if capability.type is not CapabilityType.MCP_TOOL:
            raise ToolError(f"{capability_id!r} is no tool: it needs a model. Give the agent a goal instead.")
        key = SessionKey(app_id, user_id, session_id)
        context = ToolContext(**key._asdict(), idempotency_key=os.urandom(16).hex())

        async def execute(step: ToolStep) -> Any:
            async with bound_tool(self._host, capability, step.arguments, context) as bound:
                return await bound.run()

        await stop_uninstalled(self._host)
        step = ToolStep(capability, json.loads(result_text(dict(arguments or {}))), key, ())
        value = await through([each.on_tool for each in self._host.middleware()], execute, step)
        if isinstance(value, ChildRuns):
            raise ToolError(
                f"{capability_id!r} asks for child runs, which need a model. Give the agent a goal instead."
            )
        return value

    def suspend(self) -> None:
        """Stop this agent's runs without cancelling them, as a crash would. Their callers get `SessionError`."""
        self._background.run(self._host.drivers.suspend(blocked=asyncio._get_running_loop()))

    async def asuspend(self) -> None:
        await self._host.drivers.suspend()

    def close(self) -> None:
        """Suspend any runs, shut down the plugins, latest first, and close connections."""
        self._background.run(self._release(blocked=asyncio._get_running_loop()))
        self._background.stop()

    async def aclose(self) -> None:
        await self._release()
        self._background.stop(join=False)

    async def _release(self, blocked: asyncio.AbstractEventLoop | None = None) -> None:
        await self._host.drivers.suspend(blocked)
        await self._host.activation.stop(self._host.activation.plugins(), blocked)
        for close in self._closers:
            await close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()
