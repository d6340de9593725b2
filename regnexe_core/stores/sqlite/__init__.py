"""Journals in one SQLite file, shared by the processes of one machine."""

from regnexe_core.stores.sqlite.store import SQLiteStore

__all__ = ["SQLiteStore"]
