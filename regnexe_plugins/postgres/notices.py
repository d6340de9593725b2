"""Hands each notification to those who listen for its session."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Listener = Callable[[str], None]


class Notices:
    """A notification is "KIND DIGEST BODY": a journal's new "length", or a published "message"."""

    def __init__(self) -> None:
        self._listeners: dict[tuple[str, str], list[Listener]] = {}

    def add(self, kind: str, digest: str, listener: Listener) -> None:
        self._listeners.setdefault((kind, digest), []).append(listener)

    def remove(self, kind: str, digest: str, listener: Listener) -> None:
        self._listeners[kind, digest].remove(listener)
        if not self._listeners[kind, digest]:
            del self._listeners[kind, digest]

    @contextmanager
    def listening(self, kind: str, digest: str, listener: Listener) -> Iterator[None]:
        self.add(kind, digest, listener)
        try:
            yield
        finally:
            self.remove(kind, digest, listener)

    def deliver(self, payload: str) -> None:
        kind, digest, body = payload.split(" ", 2)
        for listener in self._listeners.get((kind, digest), ()):
            listener(body)

    def wake_all(self) -> None:
        """After an outage, any journal may have any length."""
        for kind, digest in self._listeners:
            if kind == "length":
                self.deliver(f"length {digest} inf")
