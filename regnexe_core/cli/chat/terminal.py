"""The chat on a terminal."""

from collections.abc import Callable, Mapping

from regnexe_core import AgentResult, Session
from regnexe_core.agent.settings import load_settings
from regnexe_core.cli import output
from regnexe_core.cli.chat.asking import settle
from regnexe_core.cli.chat.keyboard import Editor, unechoed
from regnexe_core.cli.chat.screen import Screen
from regnexe_core.cli.options import SessionOptions

_TURNS_RECALLED = 3


class Terminal:
    def __init__(self, screen: Screen, options: SessionOptions) -> None:
        self._screen = screen
        screen.say(f"Regnexe with {options.model or load_settings().model}", "bold")
        screen.say("Type a goal, or /help. Ctrl-D leaves.", "dim")
        self._editor = Editor()

    def read(self, commands: Mapping[str, str]) -> str:
        self._screen.say("")
        return self._editor.read(commands)

    def open(self, session: Session) -> None:
        events = session.events()
        starts = [index for index, event in enumerate(events) if event.type == "run_started" and not event.path]
        hidden = f" (the last {_TURNS_RECALLED} of {len(starts)} turns)" if len(starts) > _TURNS_RECALLED else ""
        self._screen.say(f"{'Session' if starts else 'New session'} {output.line(session.session_id)}{hidden}", "dim")
        self._screen.recall(events[starts[-_TURNS_RECALLED:][0] :] if starts else [])
        if starts and not session.pending():
            result = session.result()
            if result is None or result.status in ("error", "limit"):
                self._screen.say("The last run did not finish. /resume carries it on.", "yellow")

    def turn(self, session: Session, work: Callable[[], AgentResult]) -> bool:
        try:
            result = settle(session, self._watch(work), self._watch)
        except KeyboardInterrupt:
            self._screen.end_turn()
            self._screen.say("Cancelled.", "yellow")
            self._count(session.result())
            return False
        if result.status == "interrupted":
            self._screen.say("The call goes on waiting.", "yellow")
            raise EOFError
        if result.error:
            self._screen.say(f"error: {result.error}", "red")
            self._screen.say("/resume tries again, or type a new goal.", "dim")
        elif result.status == "cancelled":
            self._screen.say("Cancelled.", "yellow")
        elif not result.final_text:
            self._screen.say("The model's answer is empty.", "dim")
        self._count(result)
        return result.status == "completed"

    def table(self, rows: list[list[str]]) -> None:
        self._screen.table(rows)

    def _watch(self, work: Callable[[], AgentResult]) -> AgentResult:
        with unechoed(), self._screen.live():
            return work()

    def _count(self, result: AgentResult | None) -> None:
        if result and (usage := result.usage).total_tokens:
            cached = f" ({usage.cached_tokens:,} cached)" if usage.cached_tokens else ""
            self._screen.say(f"tokens: {usage.input_tokens:,} in{cached}, {usage.output_tokens:,} out", "dim")
