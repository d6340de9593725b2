"""The store's operations, each as one statement."""

import asyncio
import hashlib
import secrets
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress

from regnexe_core import SessionError, StoreError
from regnexe_core.extend import Claim, SessionInfo, SessionKey
from regnexe_plugins.postgres.address import Address
from regnexe_plugins.postgres.background import Background
from regnexe_plugins.postgres.database import Database, Rows
from regnexe_plugins.postgres.schema import CHANNEL

_POLL_SECONDS = 5
_PUBLISH_SECONDS = 1


class PostgresStore:
    """Connects only when it is first used."""

    def __init__(self, url: str) -> None:
        self._background = Background(Address(url))

    async def read(self, key: SessionKey, start: int = 0) -> list[str]:
        query = "SELECT record FROM regnexe.sessions JOIN regnexe.records ON session = id "
        query += "WHERE digest = %s AND position >= %s ORDER BY position"
        return [record for (record,) in await self._query(query, [_digest(key), start])]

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
        """Always durable: the database can crash while we live on, and we would not know what it had lost."""
        query = "SELECT regnexe.append(%s, %s, %s, %s, %s, %s, %s, %s, %s)"
        values = [_digest(key), *map(_bytes, key), position, list(records), claim and claim.token, active]
        ((appended,),) = await self._query(query, [*values, False], again=[*values, True])
        if appended is None:
            raise SessionError(f"The lease on session {key.session_id!r} was lost.")
        return bool(appended)

    async def wait(self, key: SessionKey, length: int) -> None:
        await asyncio.wrap_future(self._background.submit(lambda database: _wait(database, _digest(key), length)))

    async def claim(self, key: SessionKey, step: str = "") -> Claim | None:
        claim = Claim(key, step, secrets.token_hex(16))
        self._background.hold(claim.token)
        taking = self._background.submit(lambda database: self._take(database, claim))
        try:
            return await asyncio.shield(asyncio.wrap_future(taking))
        except asyncio.CancelledError:
            taking.add_done_callback(lambda _: self._release(claim) if _has_claim(taking) else None)
            raise

    async def _take(self, database: Database, claim: Claim) -> Claim | None:
        values = [_digest(claim.key), _bytes(claim.step), claim.token, database.holder]
        taken = False
        try:
            ((taken,),) = await database.query("SELECT regnexe.claim(%s, %s, %s, %s)", values)
        except StoreError:
            database.release_later(claim.token)  # It may have been committed all the same.
            raise
        finally:
            if not taken:
                self._background.drop(claim.token)
        return claim if taken else None

    async def release(self, claim: Claim, *, expendable: bool = False) -> None:
        await asyncio.shield(asyncio.wrap_future(self._release(claim)))

    def _release(self, claim: Claim) -> Future[None]:
        releasing = self._background.submit(lambda database: database.release(claim.token))
        self._background.drop(claim.token)
        return releasing

    async def sessions(
        self, app_id: str | None = None, user_id: str | None = None, *, limit: int | None = None, active: bool = False
    ) -> list[SessionInfo]:
        given = {
            name: _bytes(text) for name, text in {"app_id": app_id, "user_id": user_id}.items() if text is not None
        }
        where = " AND ".join([*(f"sha256({name}) = sha256(%s)" for name in given), "active" if active else "true"])
        query = "SELECT app_id, user_id, session_id, date_part('epoch', updated_at), active FROM regnexe.sessions "
        rows = await self._query(f"{query} WHERE {where} ORDER BY updated_at DESC LIMIT %s", [*given.values(), limit])
        return [SessionInfo(_text(app), _text(user), _text(id), at, busy) for app, user, id, at, busy in rows]

    async def delete(self, key: SessionKey) -> bool:
        return bool(await self._query("DELETE FROM regnexe.sessions WHERE digest = %s RETURNING id", [_digest(key)]))

    async def publish(self, key: SessionKey, message: str) -> None:
        """An outage must not hold up the reply that is being streamed."""
        with suppress(StoreError, TimeoutError):
            async with asyncio.timeout(_PUBLISH_SECONDS):
                # Sent again, it might arrive twice. An empty notification reaches nobody.
                payload = f"message {_digest(key)} {message}"
                await self._query("SELECT pg_notify(%s, %s)", [CHANNEL, payload], again=[CHANNEL, ""])

    @asynccontextmanager
    async def subscribe(self, key: SessionKey, on_message: Callable[[str], None]) -> AsyncIterator[None]:
        loop, subscribed = asyncio.get_running_loop(), True

        def deliver(message: str) -> None:
            if subscribed:
                on_message(message)

        def forward(message: str) -> None:
            with suppress(RuntimeError):  # The subscriber's loop has closed.
                loop.call_soon_threadsafe(deliver, message)

        (database, background), subscription = self._background.hold(forward), ("message", _digest(key), forward)
        background.call(database.notices.add, *subscription)
        try:
            await self._query("SELECT 1", [])  # Once this is answered, the lifeline listens.
            yield
        finally:
            subscribed = False
            background.call(database.notices.remove, *subscription)
            self._background.drop(forward)

    async def aclose(self) -> None:
        await self._background.aclose()

    async def _query(self, query: str, values: Sequence[object], again: Sequence[object] | None = None) -> Rows:
        return await asyncio.wrap_future(self._background.submit(lambda database: database.query(query, values, again)))


async def _wait(database: Database, digest: str, length: int) -> None:
    grown, longer = asyncio.Event(), "SELECT 1 FROM regnexe.sessions WHERE digest = %s AND length > %s"
    with database.notices.listening("length", digest, lambda now: grown.set() if float(now) > length else None):
        if not await database.query(longer, [digest, length]):
            with suppress(TimeoutError):
                await asyncio.wait_for(grown.wait(), _POLL_SECONDS)


def _has_claim(taking: Future[Claim | None]) -> bool:
    return not taking.cancelled() and not taking.exception() and taking.result() is not None


def _digest(key: SessionKey) -> str:
    return hashlib.sha256(b"\xff".join(map(_bytes, key))).hexdigest()  # UTF-8 never has this byte.


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _text(data: bytes) -> str:
    return data.decode(errors="surrogatepass")
