"""Hands each notification to those who listen for its session."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Listener = Callable[[str], None]


class Notices:
    """Routes notifications, whose form is "KIND DIGEST BODY", where the digest is that of a session's key.

    The kind is "length" for a journal's new length, or "message" for a published message.
    """

    def __init__(self) -> None:
        self._listeners: dict[tuple[str, str], list[Listener]] = {}

    def add(self, kind: str, digest: str, listener: Listener) -> None:
        """Call `listener` with the body of each such notification."""
        self._listeners.setdefault((kind, digest), []).append(listener)

    def remove(self, kind: str, digest: str, listener: Listener) -> None:
        """Undo `add`."""
        self._listeners[kind, digest].remove(listener)
        if not self._listeners[kind, digest]:
            del self._listeners[kind, digest]

    @contextmanager
    def listening(self, kind: str, digest: str, listener: Listener) -> Iterator[None]:
        """Add a listener for the time of a `with` block."""
        self.add(kind, digest, listener)
        try:
            yield
        finally:
            self.remove(kind, digest, listener)

    def deliver(self, payload: str) -> None:
        """Hand one notification to its listeners. Raises `ValueError` if it does not have our form."""
        kind, digest, body = payload.split(" ", 2)
        for listener in self._listeners.get((kind, digest), ()):
            listener(body)

    def wake_all(self) -> None:
        """Wake all who wait for a journal to grow, since notifications are lost while the connection is down."""
        for kind, digest in self._listeners:
            if kind == "length":
                self.deliver(f"length {digest} inf")
