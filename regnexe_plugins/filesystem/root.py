"""Turns a model's path into a real one, and refuses those that the plugin must not touch."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from regnexe_core import PluginError, ToolError

_DATABASE_SUFFIXES = ("-claims", "-wal", "-shm")


class Root:
    def __init__(self, folder: Path) -> None:
        self.path = Path(os.path.realpath(folder.expanduser()))
        if not os.path.isdir(self.path):
            raise PluginError(f"The root of 'filesystem', {str(folder)!r}, is not a folder. Create it or name another.")

    def target(self, path: str) -> Path:
        """What the path leads to, with every link followed. It need not exist."""
        if "\0" in path:
            raise ToolError("A path cannot hold a NUL character.")
        if path.partition("/")[0] == "~":
            raise ToolError(f"{path!r} is outside the root folder: ~ has no meaning here. Use a relative path.")
        real = Path(os.path.realpath(self.path / path))
        # At a loop of links realpath gives up and leaves later links unresolved, so its answer is checked too.
        if not real.is_relative_to(self.path) or Path(os.path.realpath(real)) != real:
            raise ToolError(f"{path!r} is outside the root folder. Use a path under it, such as 'notes/a.txt'.")
        return real

    def entry(self, path: str) -> Path:
        """The name itself, so that a link is moved or deleted and what it points to is not."""
        given = Path(path)
        whole = given.name in ("", "..") or given == self.path or "\0" in path
        entry = self.target(path) if whole else self.target(str(given.parent)) / given.name
        if entry == self.path:
            raise ToolError(f"{path!r} is the root folder, which cannot be moved, replaced or deleted.")
        refuse_database(entry)
        return entry

    def folder(self, path: str) -> Path:
        folder = self.target(path)
        if not folder.is_dir():
            raise ToolError(f"{path!r} is not a folder. Use list_directory_tree to see what is there.")
        return folder

    def name(self, path: Path) -> str:
        return printable(path.relative_to(self.path).as_posix())


def printable(name: str) -> str:
    """Escapes line breaks, which would forge a row of a listing, and bytes that are not text."""
    return "".join(sign if sign.isprintable() else ascii(sign)[1:-1] for sign in name)


def refuse_database(path: Path) -> None:
    """Closing any handle on a SQLite file drops this process's locks on it, and it may be the agent's own store."""
    if os.path.isdir(path):
        return
    name = str(path)
    database = name.rpartition("-")[0] if name.endswith(_DATABASE_SUFFIXES) else name
    is_open = os.path.isfile(f"{database}-wal") and os.path.isfile(f"{database}-shm")
    is_store = os.path.isfile(f"{database}-claims") and not os.path.getsize(f"{database}-claims")
    if is_open or (is_store and os.path.isfile(database)):
        raise ToolError(f"{path.name!r} looks like part of a SQLite database in use, so it is left alone.")


@contextmanager
def explained(what: str) -> Iterator[None]:
    """Words the system's refusals for the model, without the root's own path."""
    try:
        yield
    except OSError as error:
        raise ToolError(f"Cannot {what}: {error.strerror or error}.") from None
