"""Runs the `regnexe` command on a pseudo-terminal, and reads its screen through a terminal emulator."""

import os
import signal
import time

import pexpect
import pyte

from tests.support.command_line import COMMAND

ROWS, COLUMNS = 24, 100


class Terminal:
    def __init__(self, *arguments, env):
        self.raw = ""
        self._screen = pyte.HistoryScreen(COLUMNS, ROWS, history=5000)
        self._stream = pyte.Stream(self._screen)
        self._process = pexpect.spawn(
            COMMAND[0],
            [*COMMAND[1:], *arguments],
            env=os.environ | env | {"TERM": "xterm", "COLUMNS": str(COLUMNS), "LINES": str(ROWS)},
            dimensions=(ROWS, COLUMNS),
            encoding="utf-8",
            # A test run that was started in the background ignores SIGINT, and so would its children.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        self._process.delaybeforesend = None
        self._screen.write_process_input = self.send = self._process.send

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._process.close(force=True)

    @property
    def text(self):
        """The lines that have scrolled off the screen, followed by the screen itself."""
        above = ["".join(line[x].data for x in range(COLUMNS)) for line in self._screen.history.top]
        return "\n".join(line.rstrip() for line in [*above, *self._screen.display]).rstrip()

    def see(self, text):
        self._until(lambda: text in self.text)

    def answer(self, prompt, keys):
        """Wait until the cursor stands behind `prompt`, then type."""
        cursor = self._screen.cursor
        self._until(lambda: self._screen.display[cursor.y][: cursor.x].rstrip().endswith(prompt))
        self.send(keys)

    def say(self, line, *, expect):
        self.answer(">", line + "\r")
        self.see(expect)

    def status(self):
        self._until(self._process.eof)
        return self._process.wait()

    def _until(self, condition):
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline, self.text
            assert not self._process.eof(), self.text
            try:
                chunk = self._process.read_nonblocking(65536, 0.1)
            except (pexpect.TIMEOUT, pexpect.EOF):
                continue
            self.raw += chunk
            self._stream.feed(chunk)
