"""A session as one JSON document, which opens in any process and store."""

import json
from collections.abc import Sequence

from regnexe_core.errors import SessionError
from regnexe_core.journal.fold import fold
from regnexe_core.journal.records import FORMAT, check_format, decode
from regnexe_core.journal.state import SessionState
from regnexe_core.journal.store import SessionKey, Store


def export(key: SessionKey, records: Sequence[str]) -> str:
    head = json.dumps({"format": FORMAT, **key._asdict()}).removesuffix("}")
    return head + ', "records": [\n' + ",\n".join(records) + "\n]}"


def parse_export(text: str | bytes) -> tuple[SessionKey, list[str], bool]:
    """Every record is read and folded, so that nothing damaged ever enters a store. The flag is `active`."""
    try:
        data = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
        check_format(data["format"], "This export")
        key = SessionKey(*(data[name] for name in SessionKey._fields))
        records = [_canonical(record) for record in data["records"]]
        state = SessionState()
        for record in records:
            fold(state, decode(record))
    except (ValueError, LookupError, TypeError, AssertionError, RecursionError) as error:
        raise SessionError(f"This is not a whole exported session ({type(error).__name__}: {error}).") from error
    return key, records, state.active


def _canonical(record: object) -> str:
    return json.dumps(record, separators=(",", ":"))


async def restore(store: Store, key: SessionKey, records: Sequence[str], active: bool) -> None:
    """Only ever adds to a journal. An older export must not undo a decision, nor another's replace a session."""
    claim = await store.claim(key)
    if claim is None:
        raise SessionError(f"Session {key.session_id!r} is running here. Restore it when it has stopped.")
    try:
        present = await store.read(key)
        if any(json.loads(ours) != json.loads(theirs) for ours, theirs in zip(present, records, strict=False)):
            raise SessionError(
                f"User {key.user_id!r} has a different session {key.session_id!r} here. Delete that one first."
            )
        if (new := records[len(present) :]) and not await store.append(
            key, len(present), new, claim=claim, active=active
        ):
            raise SessionError(f"Session {key.session_id!r} changed while it was restored. Try again.")
    finally:
        await store.release(claim)
