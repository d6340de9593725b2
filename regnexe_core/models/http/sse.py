"""Server-sent events, read from bytes that may be cut anywhere."""

from codecs import BOM_UTF8


class EventParser:
    """Parses one stream. An event is a pair of its name, which may be empty, and its data."""

    def __init__(self) -> None:
        self._unfinished_line: list[bytes] = []
        self._after_cr = False
        self._name = b""
        self._data: list[bytes] = []

    def feed(self, chunk: bytes) -> list[tuple[bytes, bytes]]:
        """Take the next bytes of the stream, and return the events that they complete."""
        events = []
        for line in self._whole_lines(chunk):
            if line.startswith(b"data: "):
                self._data.append(line[6:])
            elif line:
                self._read_field(line)
            else:
                if self._data:
                    events.append((self._name, b"\n".join(self._data)))
                    self._data.clear()
                self._name = b""
        return events

    def finish(self) -> list[tuple[bytes, bytes]]:
        """Return the last event, if the server left out the blank line after it."""
        return self.feed(b"\n\n")

    def _whole_lines(self, chunk: bytes) -> list[bytes]:
        if not chunk:
            return []
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        # Unlike str, bytes split on CR and LF only: U+2028 is legal inside a JSON string.
        lines = chunk.splitlines()
        rest = lines.pop() if lines and not chunk.endswith((b"\n", b"\r")) else b""
        if lines and self._unfinished_line:
            lines[0] = b"".join([*self._unfinished_line, lines[0]])
            self._unfinished_line.clear()
        if rest:
            self._unfinished_line.append(rest)
        return lines

    def _read_field(self, line: bytes) -> None:
        field, _, value = line.removeprefix(BOM_UTF8).partition(b":")
        if field == b"data":
            self._data.append(value.removeprefix(b" "))
        elif field == b"event":
            self._name = value.strip()
