"""Journals in the memory of one process."""

import asyncio
import itertools
import re
import threading
import time
from collections import Counter, OrderedDict
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Self

from regnexe_core.errors import RegnexeError, SessionError
from regnexe_core.journal.store import Claim, SessionInfo, SessionKey

KEPT_SESSIONS = 1000


@dataclass
class _Journal:
    records: list[str] = field(default_factory=list)
    updated_at: float = 0
    active: bool = False


class MemoryStore:
    """Keeps the `keep` most recently used of the finished sessions whose ids were made up, and every other session."""

    def __init__(self, keep: int = KEPT_SESSIONS) -> None:
        self._keep = keep
        self._journals: dict[SessionKey, _Journal] = {}
        self._expendable: OrderedDict[SessionKey, None] = OrderedDict()
        self._claims: dict[SessionKey, dict[str, Claim]] = {}
        self._waiters: dict[SessionKey, set[Future[None]]] = {}
        self._files: dict[str, bytes] = {}
        self._digests: dict[SessionKey, set[str]] = {}
        self._sessions_using: Counter[str] = Counter()
        self._tokens = itertools.count()
        self._lock = threading.RLock()

    @classmethod
    def from_url(cls, url: str) -> Self:
        if not (match := re.fullmatch(r"memory(?::(?://)?)?(?:\?keep=([0-9]{1,18}))?", url, re.IGNORECASE)):
            raise RegnexeError(f"The store {url!r} is not understood. Write 'memory', or 'memory://?keep=5000'.")
        return cls(int(match[1] or KEPT_SESSIONS))

    async def read(self, key: SessionKey, start: int = 0) -> list[str]:
        with self._lock:
            if key in self._expendable:
                self._expendable.move_to_end(key)
            return self._records(key)[start:]

    def _records(self, key: SessionKey) -> list[str]:
        return self._journals[key].records if key in self._journals else []

    async def append(
        self,
        key: SessionKey,
        position: int,
        records: Sequence[str],
        *,
        claim: Claim | None = None,
        durable: bool = True,
        active: bool = False,
    ) -> bool:
        with self._lock:
            if claim and not self._holds(claim):
                raise SessionError(f"The lease on session {key.session_id!r} was lost.")
            if len(self._records(key)) != position:
                return False
            if not records:
                return True
            journal = self._journals.get(key) or self._journals.setdefault(key, _Journal())
            journal.records += records
            journal.updated_at, journal.active = time.time(), active
            self._expendable.pop(key, None)
            for waiter in self._waiters.pop(key, ()):
                if waiter.set_running_or_notify_cancel():
                    waiter.set_result(None)
            return True

    def _holds(self, claim: Claim) -> bool:
        return self._claims.get(claim.key, {}).get(claim.step) == claim

    async def wait(self, key: SessionKey, length: int) -> None:
        waiter: Future[None] = Future()
        with self._lock:
            if len(self._records(key)) > length:
                return
            waiters = self._waiters.setdefault(key, set())
            waiters.add(waiter)
        try:
            await asyncio.wrap_future(waiter)
        finally:
            with self._lock:
                waiters.discard(waiter)
                if not self._waiters.get(key):
                    self._waiters.pop(key, None)

    async def claim(self, key: SessionKey, step: str = "") -> Claim | None:
        with self._lock:
            held = self._claims.setdefault(key, {})
            if held and (not step or step in held or "" in held):
                return None
            held[step] = Claim(key, step, str(next(self._tokens)))
            self._expendable.pop(key, None)
            return held[step]

    async def release(self, claim: Claim, *, expendable: bool = False) -> None:
        with self._lock:
            if not self._holds(claim):
                return
            del self._claims[claim.key][claim.step]
            if self._claims[claim.key]:
                return
            del self._claims[claim.key]
            if expendable and claim.key in self._journals:
                self._expendable[claim.key] = None
            if len(self._expendable) > self._keep:
                self._drop(next(iter(self._expendable)))

    async def sessions(
        self, app_id: str | None = None, user_id: str | None = None, *, limit: int | None = None, active: bool = False
    ) -> list[SessionInfo]:
        with self._lock:
            found = [
                SessionInfo(*key, journal.updated_at, journal.active)
                for key, journal in self._journals.items()
                if app_id in (None, key.app_id) and user_id in (None, key.user_id) and (journal.active or not active)
            ]
        return sorted(found, key=lambda each: -each.updated_at)[:limit]

    async def delete(self, key: SessionKey) -> bool:
        with self._lock:
            return self._drop(key)

    def _drop(self, key: SessionKey) -> bool:
        self._expendable.pop(key, None)
        for digest in self._digests.pop(key, ()):
            self._sessions_using[digest] -= 1
            if not self._sessions_using[digest]:
                del self._sessions_using[digest], self._files[digest]
        return self._journals.pop(key, None) is not None

    async def save_files(self, key: SessionKey, files: Mapping[str, bytes]) -> None:
        with self._lock:
            digests = self._digests.setdefault(key, set())
            for digest in files.keys() - digests:
                self._files.setdefault(digest, files[digest])
                self._sessions_using[digest] += 1
                digests.add(digest)

    async def load_file(self, key: SessionKey, digest: str) -> bytes | None:
        with self._lock:
            return self._files[digest] if digest in self._digests.get(key, ()) else None

    async def aclose(self) -> None:
        pass
