"""Reads files, and writes text files back with nothing changed but the text."""

import codecs
import io
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from regnexe_core import File, RegnexeError, ToolError
from regnexe_plugins.filesystem.root import refuse_database

MAX_HELD = 64 << 20
"""The most that is held at once: bytes of a file to change, or characters of a line to read."""

_MARKS = {  # UTF-32 comes first, since its little-endian mark begins with that of UTF-16.
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}


@dataclass(frozen=True)
class Document:
    """The text of a file, with the encoding and the byte order mark that it is stored in."""

    text: str
    encoding: str
    mark: bytes = b""

    def encode(self, text: str) -> bytes:
        """Return the bytes of another text, in this document's encoding and with its byte order mark."""
        try:
            return self.mark + (text.removeprefix("\ufeff") if self.mark else text).encode(self.encoding)
        except UnicodeEncodeError as error:
            sign = error.object[error.start]
            raise ToolError(f"{self.encoding} cannot hold {sign!r}, so nothing was written. Leave it out.") from None
        except LookupError:
            raise _unknown(self.encoding) from None


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    """Yield one line at a time, without its line end, so that a file may be of any size."""
    with _opened(path, encoding) as (file, encoding, _), io.TextIOWrapper(file, encoding) as text:
        while line := text.readline(MAX_HELD):
            if len(line) == MAX_HELD:
                raise ToolError(f"{path.name!r} has a line of over {MAX_HELD:,} characters, too long to read.")
            yield _not_binary(line, path).removesuffix("\n")


def read_document(path: Path, encoding: str) -> Document:
    """Read a whole file to change it. Raises `ToolError` if writing it back would not give the same bytes."""
    with _opened(path, encoding) as (file, encoding, mark):
        data = file.read(MAX_HELD + 1)
        if len(data) > MAX_HELD:
            raise ToolError(f"{path.name!r} is over {MAX_HELD >> 20} MiB, too large to change.")
        text = _not_binary(data.decode(encoding), path)
        if text.encode(encoding) != data:
            raise ToolError(f"Saving {path.name!r} as {encoding} would alter other bytes. Give its exact `encoding`.")
        return Document(text, encoding, mark)


def read_media(path: Path) -> File:
    """Read an image, a PDF or another file that is not text."""
    _check_readable(path)
    try:
        return File.from_path(path)
    except RegnexeError as error:
        raise ToolError(str(error).replace(str(path), path.name)) from None


def write_atomically(path: Path, data: bytes) -> None:
    """Replace a file so that a reader, even after a crash, finds either all the old content or all the new."""
    old = path.stat() if path.exists() else None
    if old and not os.access(path, os.W_OK):
        raise ToolError(f"{path.name!r} is write-protected. Ask the user to change its mode.")
    draft = path.with_name(f".regnexe-{secrets.token_hex(8)}.tmp")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600 if old else 0o666)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if old:
            _copy_access(old, draft)
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _copy_access(old: os.stat_result, path: Path) -> None:
    if hasattr(os, "chown"):
        with suppress(OSError):  # Only a privileged process may give a file away.
            os.chown(path, old.st_uid, old.st_gid)
    path.chmod(stat.S_IMODE(old.st_mode))


def _check_readable(path: Path) -> None:
    mode = path.lstat().st_mode
    if stat.S_ISDIR(mode):
        raise ToolError(f"{path.name!r} is a folder. Name a file in it; list_directory_tree shows them.")
    if not stat.S_ISREG(mode):  # Opening a pipe would block for good.
        raise ToolError(f"{path.name!r} is not a regular file, so it is not opened.")
    refuse_database(path)


@contextmanager
def _opened(path: Path, encoding: str) -> Iterator[tuple[io.BufferedReader, str, bytes]]:
    """Yield the open file, positioned after its byte order mark, with the encoding to use and that mark."""
    _check_readable(path)
    with path.open("rb") as file:
        mark = next(filter(file.peek(4).startswith, _MARKS), b"")
        file.seek(len(mark))
        encoding = _MARKS.get(mark, encoding)
        try:
            yield file, encoding, mark
        except UnicodeError:
            fix = "If it is text, give its `encoding`, such as 'gbk' or 'cp1252'."
            raise ToolError(f"{path.name!r} is binary, or is not text in {encoding}. {fix}") from None
        except LookupError:
            raise _unknown(encoding) from None


def _not_binary(text: str, path: Path) -> str:
    if "\0" in text:
        raise ToolError(f"{path.name!r} is binary: it holds NUL. If it is text, give its `encoding`, as 'utf-16-le'.")
    return text


def _unknown(encoding: str) -> ToolError:
    return ToolError(f"There is no text encoding {encoding!r}. Use a name such as 'utf-8', 'gbk' or 'cp1252'.")
