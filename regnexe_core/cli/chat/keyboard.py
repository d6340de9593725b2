"""Reads from the terminal: goals, with editing and history, and answers to questions."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from prompt_toolkit import PromptSession
from prompt_toolkit.application import get_app_session
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.input.typeahead import clear_typeahead
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.output import create_output

from regnexe_core.agent.settings import data_folder
from regnexe_core.cli import output


class Editor(Completer):
    """The prompt for goals, with a history and with completion of slash commands."""

    def __init__(self) -> None:
        self._commands: Mapping[str, str] = {}
        self._prompt = _prompt(_history(), self)

    def read(self, commands: Mapping[str, str]) -> str:
        """Return the next message. `commands` maps each slash command to its description."""
        self._commands = commands
        return self._prompt.prompt([("bold ansicyan", "> ")])

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        """Yield the slash commands that start with what has been typed."""
        if (typed := document.text_before_cursor.lower()).startswith("/"):
            for word, description in self._commands.items():
                if word.lower().startswith(typed):
                    yield Completion(word, -len(typed), display_meta=description)


def ask(question: str, default: str = "") -> str:
    """Return one answer, which is not kept in the history. Raises `EOFError` for Ctrl-D."""
    return _prompt(InMemoryHistory()).prompt([("bold", question)], default=default)


def discard_typed_ahead() -> None:
    """Drop the keys that were pressed before a prompt appeared, so that they cannot decide anything."""
    keyboard = get_app_session().input
    with keyboard.raw_mode():  # Otherwise the terminal holds back a line that has no end yet.
        while keyboard.read_keys():
            pass
        keyboard.flush_keys()
    clear_typeahead(keyboard)


@contextmanager
def unechoed() -> Iterator[None]:
    """Turn the echo of keys off, as it would shift what is being redrawn. The keys wait for the next prompt."""
    if sys.platform == "win32":
        yield
        return
    import termios

    before, during = termios.tcgetattr(0), termios.tcgetattr(0)
    during[3] &= ~termios.ECHO
    termios.tcsetattr(0, termios.TCSANOW, during)
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSANOW, before)


def _prompt(history: History, completer: Completer | None = None) -> PromptSession[str]:
    keys = KeyBindings()
    keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
    return PromptSession(
        history=history,
        completer=completer,
        key_bindings=keys,
        reserve_space_for_menu=4,
        output=create_output(sys.stderr),
    )


def _history() -> History:
    path = data_folder() / "chat_history"
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
        path.chmod(0o600)
    except OSError as error:
        output.note(f"warning: cannot keep the history in {path}: {error.strerror}. Set REGNEXE_HOME.")
        return InMemoryHistory()
    return FileHistory(path)
