"""The chat's loop, and its slash commands."""

import shlex
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Protocol

from regnexe_core import (
    AgentResult,
    CapabilityDescriptor,
    CapabilityType,
    DirectCall,
    RegnexeAgent,
    RegnexeError,
    Session,
)
from regnexe_core.agent.console_listener import one_line
from regnexe_core.cli import output
from regnexe_core.cli.commands.listing import KINDS
from regnexe_core.cli.event_tree import tree_of
from regnexe_core.cli.options import SessionOptions
from regnexe_core.cli.run_report import keeps_sessions, require_capabilities
from regnexe_core.errors import did_you_mean

_COMMANDS = {
    "/help": "Show the commands, skills and keys",
    "/new": "Start a new session",
    "/sessions": "List your latest sessions",
    "/resume": "Carry on this session's run, or with an ID open that session",
    "/tools": "List the tools, skills and sub-agents",
    "/tokens": "Count this session's tokens",
    "/exit": "Leave",
}
_KEYS = "Enter sends, Alt-Enter adds a line, Tab completes, Up recalls.\nCtrl-C cancels the turn, Ctrl-D leaves."
_SESSIONS_LISTED = 20


class Front(Protocol):
    """Where goals come from, and where their runs are shown."""

    def read(self, commands: Mapping[str, str]) -> str:
        """The next goal or command. Raises `EOFError` at the end."""

    def open(self, session: Session) -> None:
        """Show what the user needs to know of a session on entering it."""

    def turn(self, session: Session, work: Callable[[], AgentResult]) -> bool:
        """Show the work and its outcome. Returns whether the run completed."""

    def table(self, rows: list[list[str]]) -> None: ...


class Conversation:
    def __init__(self, agent: RegnexeAgent, options: SessionOptions, front: Front) -> None:
        self._agent, self._options, self._front = agent, options, front
        self._session = agent.create_session(*options.owner, options.session)
        self._succeeded = True

    def hold(self) -> bool:
        """Returns whether every line succeeded."""
        with suppress(EOFError):
            self._attempt(lambda: self._open(self._session))
            while True:
                self._attempt(lambda: self._obey(self._front.read(self._slash_words()).strip()))
        if self._session.events() and keeps_sessions(self._options):
            action = f"chat --session {shlex.quote(self._session.session_id)}"
            output.note(f"To go on:\n  {self._options.command(action, self._session)}")
        return self._succeeded

    def _attempt(self, action: Callable[[], None]) -> None:
        try:
            action()
        except KeyboardInterrupt:
            if not output.attended():
                raise
        except RegnexeError as error:
            self._succeeded = False
            output.problem(str(error))

    def _obey(self, line: str) -> None:
        if not line:
            return
        word, *rest = line.split(maxsplit=1)
        argument = "".join(rest)
        if not word.startswith("/") or "/" in word[1:]:  # A goal may begin with a path.
            self._give(line)
            return
        match word.lower():
            case "/help":
                self._help()
            case "/new":
                self._open(self._agent.create_session(*self._options.owner))
            case "/sessions":
                self._list_sessions()
            case "/resume":
                self._resume(argument)
            case "/tools":
                self._list_capabilities()
            case "/tokens":
                self._count_tokens()
            case "/exit":
                raise EOFError
            case _:
                skill = self._skill(word)
                self._give(DirectCall(skill.capability_id, {"task": argument or "Follow the instructions."}))

    def _give(self, goal: str | DirectCall) -> None:
        self._succeeded &= self._front.turn(self._session, lambda: self._session.invoke(goal))

    def _open(self, session: Session) -> None:
        self._session = session
        self._front.open(session)
        if session.pending():
            self._carry_on()

    def _carry_on(self) -> None:
        result = self._session.result()
        if (result and result.status in ("completed", "cancelled")) or not self._session.events():
            raise RegnexeError("This session has no run to carry on. /resume ID opens one that /sessions lists.")
        require_capabilities(self._options, self._agent, self._session)
        self._succeeded &= self._front.turn(self._session, self._session.resume)

    def _resume(self, start: str) -> None:
        if not start:
            self._carry_on()
            return
        ids = [info.session_id for info in self._agent.sessions(*self._options.owner)]
        found = [start] if start in ids else [id for id in ids if id.startswith(start)]
        if len(found) != 1:
            raise RegnexeError(f"{len(found) or 'No'} sessions of yours begin with {start!r}. /sessions lists them.")
        self._open(self._agent.create_session(*self._options.owner, found[0]))

    def _skills(self) -> list[CapabilityDescriptor]:
        return [each for each in self._agent.marketplace.capabilities() if each.type is CapabilityType.SKILL]

    def _skill(self, word: str) -> CapabilityDescriptor:
        skills, name = self._skills(), word[1:].lower()
        found = [each for each in skills if each.capability_id.lower() == name]
        found = found or [each for each in skills if each.name.lower() == name]
        if len(found) > 1:
            raise RegnexeError(f"{word} could be {' or '.join(f'/{each.capability_id}' for each in found)}. Say which.")
        if not found:
            advice = did_you_mean(word, list(self._slash_words())) or " /help lists them."
            raise RegnexeError(f"There is no command or skill {word}.{advice}")
        return found[0]

    def _slash_words(self) -> dict[str, str]:
        """Each command and skill with its description. A skill goes by its id where its name is taken."""
        skills, words = self._skills(), dict(_COMMANDS)
        names = [each.name.lower() for each in skills] + [word[1:] for word in _COMMANDS]
        for each in skills:
            name = each.name if names.count(each.name.lower()) == 1 else each.capability_id
            words.setdefault(f"/{name}", one_line(each.description, 100))
        return words

    def _help(self) -> None:
        self._front.table([list(each) for each in self._slash_words().items()])
        output.note(f"\n{_KEYS}")

    def _list_capabilities(self) -> None:
        self._agent.connect()
        if not (found := self._agent.marketplace.capabilities()):
            output.note("There are no capabilities. Start the chat with -p, as in: regnexe chat -p filesystem -p shell")
            return
        self._front.table([[each.capability_id, KINDS[each.type], one_line(each.description, 100)] for each in found])

    def _list_sessions(self) -> None:
        rows = []
        for info in self._agent.sessions(*self._options.owner)[:_SESSIONS_LISTED]:
            try:
                runs = tree_of(self._agent.create_session(*self._options.owner, info.session_id).events())
            except RegnexeError:
                runs = []
            id = info.session_id[:8] if len(info.session_id) == 32 else info.session_id  # Generated ids are long.
            mark = "*" if info.session_id == self._session.session_id else " "
            updated = time.strftime("%Y-%m-%d %H:%M", time.localtime(info.updated_at))
            status, goal = (runs[-1].status, runs[0].input) if runs else ("unreadable", "")
            rows.append([f"{mark} {id}", updated, status, one_line(goal, 100)])
        if rows:
            self._front.table(rows)
        output.note("/resume ID opens one." if rows else "You have no sessions yet.")

    def _count_tokens(self) -> None:
        usages = [event.data["usage"] for event in self._session.events() if event.data.get("usage")]
        output.note(
            f"This session: {sum(each.input_tokens for each in usages):,} tokens in "
            f"({sum(each.cached_tokens for each in usages):,} cached), "
            f"{sum(each.output_tokens for each in usages):,} out. Model requests: {len(usages)}."
        )
