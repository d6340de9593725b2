"""What every store must do, as tests that need pytest but none of its plugins."""

import asyncio
import hashlib
import os
import time
from collections.abc import Awaitable, Callable
from datetime import date
from typing import Any, NoReturn

from regnexe_core.errors import SessionError
from regnexe_core.journal.files import StoresFiles
from regnexe_core.journal.index import ApprovalRow, Indexing, IndexUpdate, is_indexing
from regnexe_core.journal.store import Claim, SessionKey, Store
from regnexe_core.models.messages import Usage
from regnexe_core.protocols import implements

_PATIENCE_SECONDS = 60
_ODD_TEXTS = ("", "a", "A", "a ", "a\0", "a\0b", "\ud83d", "\ud83d\ude00", "😀", "é", "e\u0301", "%", "'", "1", "01")


def _test(body: Callable[[Any, Store, SessionKey], Awaitable[None]]) -> Callable[[Any, Store], None]:
    """Give a test an event loop, and an app of its own so that the store need not be empty."""

    async def run(self: Any, store: Store) -> None:
        try:
            await asyncio.wait_for(body(self, store, SessionKey(os.urandom(8).hex(), "ann", "s")), _PATIENCE_SECONDS)
        finally:
            await store.aclose()

    def test(self: Any, store: Store) -> None:
        asyncio.run(run(self, store))

    return test


async def _claim(store: Store, key: SessionKey, step: str = "") -> Claim:
    claim = await store.claim(key, step)
    assert claim, f"Step {step!r} of {key} should be free."
    return claim


async def _until_free(store: Store, key: SessionKey) -> None:
    while not (claim := await store.claim(key)):
        await asyncio.sleep(0.01)
    await store.release(claim)


async def _count_to(total: int, store: Store, key: SessionKey) -> int:
    """Race others to append each number in turn, and return how often this caller won."""
    won = 0
    while (length := len(await store.read(key))) < total:
        won += await store.append(key, length, [str(length)], durable=False)
    return won


def _skip(reason: str) -> NoReturn:
    import pytest

    pytest.skip(reason)


def _indexing(store: Store) -> Indexing:
    return store if is_indexing(store) else _skip("The store has no index.")


def _with_files(store: Store) -> StoresFiles:
    return store if implements(store, StoresFiles) else _skip("The store does not keep files.")


def _row(id: str, at: float, topic: str = "t", *, decided: bool = False, outlives: bool = False) -> ApprovalRow:
    return ApprovalRow(id, decided, at, topic, outlives, f"{id}@{at}")


class StoreContract:
    """The tests that every store must pass. Subclass this as `Test...`, with a pytest fixture named `store`.

    The tests of `StoresFiles` and `Indexing` are skipped for a store that does not implement them.
    """

    @_test
    async def test_records_are_read_in_order_from_any_position(self, store: Store, key: SessionKey) -> None:
        """`read` returns what was appended, in order, from the given position on."""
        records = [f'{{"n": {number}, "text":"\\u0000"}}' for number in range(30)] + ["x" * 2_000_000]
        assert await store.read(key) == []
        assert await store.append(key, 0, records[:12])
        assert await store.append(key, 12, records[12:], durable=False)
        for start in (0, 11, 31, 99):
            assert await store.read(key, start) == records[start:]

    @_test
    async def test_append_at_the_wrong_position_adds_nothing(self, store: Store, key: SessionKey) -> None:
        """`append` is conditional on the journal's length."""
        assert not await store.append(key, 1, ["early"])
        assert await store.sessions(key.app_id) == []
        assert await store.append(key, 0, ["a", "b"])
        for position in (0, 1, 3):
            assert not await store.append(key, position, ["x", "y", "z"])
        assert await store.read(key) == ["a", "b"]

    @_test
    async def test_one_of_racing_appends_wins_whole(self, store: Store, key: SessionKey) -> None:
        """Of several appends at one position, exactly one succeeds, with all its records."""
        won = await asyncio.gather(*(store.append(key, 0, [str(number)] * 2) for number in range(20)))
        assert sum(won) == 1
        assert await store.read(key) == [str(won.index(True))] * 2

    @_test
    async def test_event_loops_in_several_threads_share_it(self, store: Store, key: SessionKey) -> None:
        """One store object works from several threads, each with its own event loop."""
        won = await asyncio.gather(*(asyncio.to_thread(asyncio.run, _count_to(30, store, key)) for _ in range(4)))
        assert sum(won) == 30
        assert await store.read(key) == [str(number) for number in range(30)]

    @_test
    async def test_key_parts_are_any_text_and_never_run_together(self, store: Store, key: SessionKey) -> None:
        """Keys that differ in any part are different sessions, whatever characters they hold."""
        parts = {("", text, "") for text in _ODD_TEXTS} | {("", "", text) for text in _ODD_TEXTS}
        parts |= {(text, "", "") for text in _ODD_TEXTS} | {("", os.urandom(5000).hex(), "")}
        parts |= {each for mark in ":/\0" for each in [("", f"a{mark}b", "c"), ("", "a", f"b{mark}c")]}
        keys = [SessionKey(key.app_id + app, user, session) for app, user, session in parts]
        claims = [await _claim(store, each) for each in keys]
        for each, claim in zip(keys, claims, strict=True):
            assert await store.append(each, 0, [ascii(each)], claim=claim, durable=False)
            await store.release(claim)
        for each in keys:
            assert await store.read(each) == [ascii(each)]
            listed = {(info.app_id, info.user_id, info.session_id) for info in await store.sessions(*each[:2])}
            assert listed == {other for other in keys if other[:2] == each[:2]}

    @_test
    async def test_wait_returns_after_an_append(self, store: Store, key: SessionKey) -> None:
        """`wait` wakes up when the journal grows."""
        abandoned, *waiters = (asyncio.create_task(store.wait(key, 0)) for _ in range(4))
        await asyncio.sleep(0.02)
        abandoned.cancel()
        assert await store.append(key, 0, ["a"])
        await asyncio.gather(*waiters, store.wait(key, 0))

    @_test
    async def test_claim_of_the_whole_session_excludes_all_others(self, store: Store, key: SessionKey) -> None:
        """While a session is claimed whole, no other claim on it is granted."""
        (whole,) = filter(None, await asyncio.gather(*(store.claim(key) for _ in range(10))))
        assert await store.claim(key, "step") is None
        await store.release(whole)
        await store.release(await _claim(store, key, "step"))

    @_test
    async def test_claim_of_a_step_excludes_that_step_and_the_whole(self, store: Store, key: SessionKey) -> None:
        """A claim on a step blocks claims on that step and on the whole session."""
        for claim in [await _claim(store, key, "1"), await _claim(store, key, "2")]:
            assert await store.claim(key, claim.step) is None
            assert await store.claim(key) is None
            await store.release(claim)
        await store.release(await _claim(store, key))

    @_test
    async def test_former_holder_can_neither_write_nor_release(self, store: Store, key: SessionKey) -> None:
        """A claim that has ended cannot be used to append, or to end a later claim."""
        former = await _claim(store, key)
        await store.release(former)
        present = await _claim(store, key)
        await store.release(former)
        (outcome,) = await asyncio.gather(store.append(key, 0, ["late"], claim=former), return_exceptions=True)
        assert isinstance(outcome, SessionError)
        assert await store.append(key, 0, ["holder"], claim=present)
        assert await store.append(key, 1, ["a decision needs no claim"])
        await store.release(present)

    @_test
    async def test_cancelled_claim_is_not_leaked(self, store: Store, key: SessionKey) -> None:
        """Cancelling `claim` midway leaves the session free."""
        for delay in (0, 0, 0.0001, 0.001, 0.003, 0.01):
            task = asyncio.create_task(store.claim(key))
            await asyncio.sleep(0)
            time.sleep(delay)  # Lets the store get ahead of the task that waits for it.
            task.cancel()
            (outcome,) = await asyncio.gather(task, return_exceptions=True)
            if isinstance(outcome, Claim):
                await store.release(outcome)
            await _until_free(store, key)

    @_test
    async def test_cancelled_release_still_ends_the_claim(self, store: Store, key: SessionKey) -> None:
        """Cancelling `release` midway still frees the session."""
        task = asyncio.create_task(store.release(await _claim(store, key)))
        await asyncio.sleep(0)
        task.cancel()
        await _until_free(store, key)

    @_test
    async def test_sessions_are_filtered_limited_and_latest_first(self, store: Store, key: SessionKey) -> None:
        """`sessions` obeys its filters and its limit, and lists the latest written first."""
        app, ann, bob = key.app_id, f"ann{key.app_id}", f"bob{key.app_id}"
        for user, session, position in [(ann, "1", 0), (ann, "2", 0), (bob, "3", 0), (ann, "1", 1)]:
            assert await store.append(SessionKey(app, user, session), position, ["a"])
            await asyncio.sleep(0.02)
        await store.release(await _claim(store, key))

        async def ids(*filters: str | None, limit: int | None = None) -> str:
            return "".join(info.session_id for info in await store.sessions(*filters, limit=limit))

        assert [await ids(app), await ids(app, ann), await ids(None, bob), await ids(app, "")] == ["132", "12", "3", ""]
        assert [await ids(app, limit=2), await ids(app, bob, limit=1), await ids(limit=0)] == ["13", "3", ""]
        assert abs((await store.sessions(app))[0].updated_at - time.time()) < 600

    @_test
    async def test_delete_removes_one_journal_and_frees_its_key(self, store: Store, key: SessionKey) -> None:
        """`delete` removes only that session, whose key can then be used again."""
        other = key._replace(user_id="bob")
        assert await store.append(other, 0, ["kept"])
        assert await store.append(key, 0, ["a", "b"])
        assert [await store.delete(key), await store.delete(key)] == [True, False]
        assert [info.user_id for info in await store.sessions(key.app_id)] == ["bob"]
        assert not await store.append(key, 2, ["c"])
        assert await store.append(key, 0, ["new"])
        assert [await store.read(key), await store.read(other)] == [["new"], ["kept"]]

    @_test
    async def test_it_works_again_after_closing(self, store: Store, key: SessionKey) -> None:
        """A store reconnects when it is used after `aclose`."""
        assert await store.append(key, 0, ["a"])
        await store.aclose()
        await store.aclose()
        assert await store.append(key, 1, ["b"])
        assert await store.read(key) == ["a", "b"]

    @_test
    async def test_five_hundred_sessions_run_at_once(self, store: Store, key: SessionKey) -> None:
        """Many sessions can use one store at the same time."""
        keys = [key._replace(session_id=str(number)) for number in range(500)]
        claims = await asyncio.gather(*(_claim(store, each) for each in keys))
        waiters = asyncio.gather(*(store.wait(each, 0) for each in keys))
        assert all(await asyncio.gather(*(store.append(claim.key, 0, ["a"], claim=claim) for claim in claims)))
        await asyncio.gather(waiters, *map(store.release, claims))
        assert len(await store.sessions(key.app_id)) == 500

    @_test
    async def test_sessions_tell_which_are_active(self, store: Store, key: SessionKey) -> None:
        """`sessions` reports which sessions have work to do."""
        other = key._replace(session_id="other")
        await store.append(key, 0, ["a"], active=True)
        await store.append(other, 0, ["a"], active=True)
        await store.append(other, 1, ["b"])
        assert [(each.session_id, each.active) for each in await store.sessions(key.app_id, active=True)] == [
            ("s", True)
        ]
        assert [each.active for each in await store.sessions(key.app_id)] == [False, True]

    @_test
    async def test_file_belongs_to_the_sessions_that_saved_it(self, store: Store, key: SessionKey) -> None:
        """A store with files gives a file only to the sessions that saved it."""
        with_files = _with_files(store)
        files = {hashlib.sha256(data).hexdigest(): data for data in (b"", os.urandom(2_000_000))}
        other, stranger = key._replace(session_id="other"), key._replace(user_id="bob")
        await asyncio.gather(*(with_files.save_files(each, files) for each in (key, key, other)))
        assert await store.sessions(key.app_id) == []
        assert await store.append(key, 0, ["a"])
        assert await store.delete(key)
        for digest, data in files.items():
            assert [await with_files.load_file(each, digest) for each in (key, other, stranger)] == [None, data, None]
        assert not await store.delete(other)
        assert [await with_files.load_file(other, digest) for digest in files] == [None, None]

    @_test
    async def test_index_is_written_with_the_records_or_not_at_all(self, store: Store, key: SessionKey) -> None:
        """A store with an index updates it in the same transaction as the journal."""
        indexing, app, (monday, tuesday) = _indexing(store), key.app_id, (date(2026, 1, 5), date(2026, 1, 6))
        index, title = indexing.session_index(), "".join(_ODD_TEXTS)
        first = IndexUpdate(title, "running", True, 2, [_row("a", 1), _row("b", 2)], {monday: Usage(3, 2, 1, 0.5)})
        assert await indexing.append(key, 0, ["a"], active=True, index=first)
        assert not await indexing.append(key, 0, ["lost"], index=IndexUpdate("lost", "error", True))
        usage = {monday: Usage(3, 2, 1, 0.25), tuesday: Usage(1, 1)}
        second = IndexUpdate(doubts=-1, approvals=[_row("a", 3, decided=True)], usage=usage)
        assert await indexing.append(key, 1, ["b"], active=True, index=second)
        [info] = await store.sessions(app)
        assert (info.title, info.status, info.waiting) == (title, "running", 1)
        assert (info.usage, info.usage.cost) == (Usage(7, 5, 2), None)
        totals = {each.day: (each.user_id, each.usage, each.usage.cost) for each in await index.usage(app, None, None)}
        assert totals == {monday: ("ann", Usage(6, 4, 2), 0.75), tuesday: ("ann", Usage(1, 1), None)}
        assert [each.day for each in await index.usage(app, "ann", tuesday)] == [tuesday]
        assert (await index.in_doubt(app), await index.stale(app, None)) == ([key], [])
        assert await indexing.append(key, 2, ["c"], index=IndexUpdate())
        assert await index.at_rest(app, time.time() + 600) == []
        assert await indexing.append(key, 3, ["d"], index=IndexUpdate(status="cancelled", resets=True))
        assert (await index.approvals(app, decided=False), await index.in_doubt(app)) == ([], [])
        assert [await index.at_rest(app, time.time() + seconds) for seconds in (-600, 600)] == [[], [key]]

    @_test
    async def test_approvals_are_filtered_limited_and_latest_first(self, store: Store, key: SessionKey) -> None:
        """`Index.approvals` obeys its filters and its limit, and lists the latest first."""
        indexing, app = _indexing(store), key.app_id
        index = indexing.session_index()
        for user, rows in [("ann", [("a", 1, "x"), ("c", 3, "y")]), ("bob", [("b", 2, "x"), ("d", 4, "z")])]:
            update = IndexUpdate(approvals=[*(_row(*each, decided=True) for each in rows), _row("w", 5, user)])
            assert await indexing.append(key._replace(user_id=user), 0, ["a"], index=update)

        async def ids(**filters: Any) -> str:
            return "".join(entry[0] for entry in await index.approvals(app, decided=True, **filters))

        assert [await ids(), await ids(limit=2), await ids(since=2), await ids(user_id="ann")] == [
            "dcba",
            "dc",
            "dcb",
            "ca",
        ]
        assert [await ids(topics=["x", "y"], limit=2), await ids(topics=["x"], user_id="ann")] == ["cb", "a"]
        assert await ids(topics=[]) == ""
        assert [sorted(await index.topics(app, decided=each)) for each in (True, False)] == [[*"xyz"], ["ann", "bob"]]
        assert {"ann", "bob"} <= {*await index.topics(None, decided=False)}

    @_test
    async def test_only_marked_decisions_outlive_their_session(self, store: Store, key: SessionKey) -> None:
        """Deleting a session keeps just the decisions that were marked to outlive it."""
        indexing, app = _indexing(store), key.app_id
        index, kept = indexing.session_index(), _row("kept", 1, decided=True, outlives=True)
        rows = [kept, _row("plain", 2, decided=True), _row("waiting", 3)]
        update = IndexUpdate(approvals=rows, usage={date(2026, 1, 5): Usage(1, 1)})
        for _restored in range(2):
            assert await indexing.append(key, 0, ["a"], index=update)
            assert await index.prune_decisions(app, 9) == 0
            assert await store.delete(key)
            assert [await index.approvals(app, decided=each) for each in (True, False)] == [[kept.entry], []]
        assert await index.usage(app, None, None) == []
        assert await indexing.append(key, 0, ["an older export"], index=IndexUpdate(approvals=[_row("kept", 0)]))
        assert [await index.prune_decisions(app, before) for before in (1, 9, 9)] == [0, 1, 0]

    @_test
    async def test_plain_append_makes_a_session_stale_until_it_is_rebuilt(self, store: Store, key: SessionKey) -> None:
        """An append without an index update makes `Index.stale` list the session until `rebuild`."""
        indexing, app = _indexing(store), key.app_id
        index, usage = indexing.session_index(), {date(2026, 1, 5): Usage(1, 1)}
        update = IndexUpdate("Old", "running", approvals=[_row("a", 1), _row("b", 2, decided=True)], usage=usage)
        assert await indexing.append(key, 0, ["a"], index=update)
        assert await store.append(key, 1, ["b"])
        assert await indexing.append(key, 2, ["c"], index=IndexUpdate(status="error"))
        assert (await index.stale(app, "ann"), await index.stale(app, "bob")) == ([key], [])
        assert (await store.sessions(app))[0].status is None
        rebuilt = IndexUpdate("New", "completed", usage=usage)
        assert [await index.rebuild(key, length, rebuilt) for length in (2, 3, None)] == [False, True, True]
        [info] = await store.sessions(app)
        assert (info.title, info.status, info.waiting, info.usage) == ("New", "completed", 0, Usage(1, 1))
        assert (await index.stale(app, None), await index.approvals(app, decided=True)) == ([], ["b@2"])

    @_test
    async def test_reading_starts_at_the_latest_snapshot(self, store: Store, key: SessionKey) -> None:
        """`read_from_snapshot` returns the latest snapshot, and only the records after it."""
        indexing = _indexing(store)
        assert await indexing.read_from_snapshot(key) == (None, [])
        for position, snapshot in enumerate([None, "first", "second", None]):
            assert await indexing.append(key, position, [str(position)], index=IndexUpdate(snapshot=snapshot))
        assert await indexing.read_from_snapshot(key) == ("second", ["2", "3"])
        assert await store.delete(key)
        assert await store.append(key, 0, ["new"])
        assert await indexing.read_from_snapshot(key) == (None, ["new"])
