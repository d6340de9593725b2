"""Journals in one SQLite file, shared by the processes of one machine."""

from regnexe_core.journal.sqlite.store import SQLiteStore

__all__ = ["SQLiteStore"]
