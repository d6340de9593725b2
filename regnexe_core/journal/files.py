"""Saves and loads the bytes of a session's files. Records name a file only by its digest."""

import re
from collections.abc import Mapping, Sequence
from typing import Protocol, runtime_checkable

from regnexe_core.errors import SessionError
from regnexe_core.journal.store import SessionKey, Store
from regnexe_core.plugins.files import File
from regnexe_core.protocols import implements


@runtime_checkable
class StoresFiles(Protocol):
    """What a store adds to `Store` if its sessions can have files.

    Its `delete` must also remove the files that no other session uses.
    """

    async def save_files(self, key: SessionKey, files: Mapping[str, bytes]) -> None:
        """Keep these bytes, given by their SHA-256 in hex, and note that this session uses them.

        Bytes that the store has already are not stored again. The session may have no record yet.
        """

    async def load_file(self, key: SessionKey, digest: str) -> bytes | None:
        """Return a file's bytes, or None unless they were saved for this very session."""


async def save_files(store: Store, key: SessionKey, files: Sequence[File]) -> None:
    """Store files for a session. Call this before appending the records that name them.

    Raises `SessionError` if the store cannot keep files.
    """
    if files:
        await file_store(store).save_files(key, {file.digest: file.data for file in files})


async def load_file(store: Store, key: SessionKey, digest: str) -> bytes:
    """Return the bytes of one of a session's files. Raises `SessionError` if the session has no such file."""
    is_digest = re.fullmatch("[0-9a-f]{64}", digest)
    data = await store.load_file(key, digest) if is_digest and implements(store, StoresFiles) else None
    if data is None:
        raise SessionError(f"Session {key.session_id!r} has no file {digest[:64]!r}.")
    return data


def file_store(store: Store) -> StoresFiles:
    """Return the store as one that keeps files. Raises `SessionError`, which says what is missing, if it is not."""
    if not implements(store, StoresFiles):
        raise SessionError(
            f"The store {type(store).__name__} cannot keep files. Use one of the built-in stores, "
            "or give it the methods save_files and load_file of regnexe_core.extend.StoresFiles."
        )
    return store
