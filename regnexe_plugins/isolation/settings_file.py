"""Reads and edits the `[isolated.NAME]` tables of regnexe.toml. All other lines stay exactly as they are."""

import json
import os
import re
import shutil
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from regnexe_core import PluginError

_BOM = "\ufeff"


class SettingsFile:
    """A settings file, which need not exist yet. Raises `PluginError` if it cannot be read or written."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            text = path.read_bytes().decode() if path.exists() else ""
            self._data = tomllib.loads(text.removeprefix(_BOM))
        except (OSError, ValueError, RecursionError) as error:
            raise PluginError(f"{path.name} cannot be read as TOML in UTF-8: {error}") from None
        self._bom = _BOM if text.startswith(_BOM) else ""
        self._lines = re.findall(r"[^\n]*\n|[^\n]+", text.removeprefix(_BOM))
        self._newline = "\r\n" if "\r\n" in text else "\n"
        self._key = next((key for key in self._data if key.lower() == "isolated"), "isolated")

    def tables(self) -> dict[str, dict[str, Any]]:
        """Return the tables by name, with their keys in lower case."""
        tables = self._data.get(self._key, {})
        if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
            raise PluginError(f"In {self._path.name}, give each isolated plugin a table such as [isolated.acme].")
        return {name: {key.lower(): value for key, value in table.items()} for name, table in tables.items()}

    def write(self, name: str, table: Mapping[str, Any] | None) -> None:
        """Add a table at the end of the file, or replace it where it is. With None, remove it."""
        lines, span = list(self._lines), self._span(name)
        new = [] if table is None else self._render(name, table)
        if span is None:
            if lines and not lines[-1].endswith("\n"):
                lines[-1] += self._newline
            lines += [self._newline, *new] if lines else new
        else:
            has_gap = table is None and span.start > 0 and not lines[span.start - 1].strip()
            lines[span.start - has_gap : span.stop] = new
        self._check(text := "".join(lines), name, table)
        self._save(self._bom + text)

    def _span(self, name: str) -> range | None:
        """Return the lines from a table's header to its last key. Comments after that belong to what follows."""
        headers = [(index, header) for index, line in enumerate(self._lines) if (header := _header_in(line))]
        for position, (start, header) in enumerate(headers):
            if header == {self._key: {name: {}}}:
                stop = headers[position + 1][0] if position + 1 < len(headers) else len(self._lines)
                while self._lines[stop - 1].strip()[:1] in ("", "#"):
                    stop -= 1
                return range(start, stop)
        return None

    def _render(self, name: str, table: Mapping[str, Any]) -> list[str]:
        key = name if re.fullmatch(r"[\w-]+", name, re.ASCII) else json.dumps(name, ensure_ascii=False)
        values = (f"{field} = {json.dumps(value, ensure_ascii=False)}" for field, value in table.items())
        return [line + self._newline for line in (f"[{self._key}.{key}]", *values)]

    def _check(self, text: str, name: str, table: Mapping[str, Any] | None) -> None:
        """Refuse an edit that would change anything but that one table."""
        tables = {each: value for each, value in self._data.get(self._key, {}).items() if each != name}
        expected = self._data | {self._key: tables if table is None else tables | {name: table}}
        with suppress(ValueError):
            if {self._key: {}} | tomllib.loads(text) == expected:
                return
        raise PluginError(
            f"{self._path.name} does not use [isolated.{name}] headers for these plugins. Edit it by hand."
        )

    def _save(self, text: str) -> None:
        target = self._path.resolve()
        draft = target.with_name(f".{target.name}.{os.getpid()}")
        try:
            draft.touch()
            if target.exists():
                shutil.copymode(target, draft)  # The file may hold tokens, and be private for that reason.
            draft.write_bytes(text.encode())
            draft.replace(target)
        except OSError as error:
            raise PluginError(f"{self._path.name} cannot be written: {error.strerror}.") from None
        finally:
            draft.unlink(missing_ok=True)


def _header_in(line: str) -> dict[str, Any] | None:
    with suppress(ValueError):
        return tomllib.loads(line) if line.lstrip().startswith("[") else None
    return None
