"""Holds the goals of completed runs, which search counts as examples of the capabilities that those runs called."""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

MAX_APPS = 100
MAX_SESSIONS = 2_000
"""How many sessions of each app are learned from. The most recent stay."""
MAX_GOALS_OF_A_SESSION = 20
MAX_GOAL_CHARACTERS = 500
MAX_EXAMPLES_OF_A_CAPABILITY = 20
MAX_EXAMPLES = 5_000

Examples = Mapping[str, tuple[str, ...]]
"""Requests, by the id of the capability that serves them."""
Lesson = tuple[str, Sequence[str]]
"""A goal, and the ids of the capabilities that its run called."""


@dataclass
class _App:
    sessions: dict[Hashable, tuple[float, list[Lesson]]] = field(default_factory=dict)
    examples: Examples | None = None


class LearnedExamples:
    """What search has learned, kept apart for each app and in memory only. Safe to use from several threads."""

    def __init__(self) -> None:
        self._apps: OrderedDict[str, _App] = OrderedDict()
        self._lock = threading.Lock()

    def record(self, app_id: str, session: Hashable, as_of: float, lessons: Sequence[Lesson]) -> None:
        """Replace what a session has taught. `as_of` is a time by which its journal held no more than this."""
        kept = [(" ".join(goal[:MAX_GOAL_CHARACTERS].split()), ids) for goal, ids in lessons[-MAX_GOALS_OF_A_SESSION:]]
        with self._lock:
            app = self._apps.setdefault(app_id, _App())
            self._apps.move_to_end(app_id)
            if len(self._apps) > MAX_APPS:
                self._apps.popitem(last=False)
            if kept != app.sessions.get(session, (0, []))[1]:
                app.examples = None
            app.sessions[session] = as_of, kept
            if len(app.sessions) > MAX_SESSIONS:
                del app.sessions[min(app.sessions, key=lambda each: app.sessions[each][0])]
                app.examples = None

    def forget(self, app_id: str, session: Hashable) -> None:
        """Drop all that a session has taught."""
        with self._lock:
            if (app := self._apps.get(app_id)) and app.sessions.pop(session, None):
                app.examples = None

    def sessions(self, app_id: str) -> dict[Hashable, float]:
        """Return the `as_of` of each recorded session of an app."""
        with self._lock:
            return {session: as_of for session, (as_of, _) in self._apps.get(app_id, _App()).sessions.items()}

    def of(self, app_id: str) -> Examples:
        """Return an app's latest examples. The same object is returned for as long as they do not change."""
        with self._lock:
            if (app := self._apps.get(app_id)) is None:
                return {}
            if app.examples is None:
                app.examples = _latest_examples(app)
            return app.examples


def _latest_examples(app: _App) -> Examples:
    goals: dict[str, list[str]] = {}
    room = MAX_EXAMPLES
    for _, lessons in sorted(app.sessions.values(), key=lambda each: -each[0]):
        for goal, id in ((goal, id) for goal, ids in reversed(lessons) for id in ids):
            known = goals.setdefault(id, [])
            if room and len(known) < MAX_EXAMPLES_OF_A_CAPABILITY and goal not in known:
                known.append(goal)
                room -= 1
    return {id: tuple(each) for id, each in goals.items() if each}
