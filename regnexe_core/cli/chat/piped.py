"""The chat with no terminal: one goal a line, and nobody to approve anything."""

import sys
from collections.abc import Callable, Mapping

import typer

from regnexe_core import AgentResult, RegnexeError, Session
from regnexe_core.cli import output
from regnexe_core.cli.options import SessionOptions
from regnexe_core.cli.run_report import WAITING, advise, report


class Piped:
    def __init__(self, options: SessionOptions) -> None:
        self._options = options

    def read(self, commands: Mapping[str, str]) -> str:
        if not (line := sys.stdin and sys.stdin.buffer.readline()):
            raise EOFError
        try:
            return line.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise RegnexeError("A line of the input is not UTF-8, and was left out. Save it as UTF-8.") from None

    def open(self, session: Session) -> None:
        output.note(f"session: {output.line(session.session_id)}")

    def turn(self, session: Session, work: Callable[[], AgentResult]) -> bool:
        result = work()
        report(result, as_json=self._options.json)
        if result.status == "interrupted":
            advise(self._options, session)
            raise typer.Exit(WAITING)
        return result.status == "completed"

    def table(self, rows: list[list[str]]) -> None:
        output.table(rows)
