"""The catalogue cache: descriptors of installed plugins, so that they can be listed without being imported."""

import json
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import pydantic

from regnexe_core.errors import PluginError
from regnexe_core.plugins.descriptors import PluginCode, PluginDescriptor, ToolCode, code_of, plugin_from_json

if TYPE_CHECKING:
    from importlib_metadata import Distribution

Scan = Callable[[], list[PluginDescriptor]]
CHANGED = "has changed since it was listed, and no longer has"


@dataclass(frozen=True)
class Key:
    slot: str
    """The location of the distribution's metadata, whose name has the version in it, and the entry point."""
    fingerprint: str


def key_of(dist: "Distribution", entry_point: str) -> Key | None:
    """None where the code can change while the metadata stays the same."""
    try:
        location, record = getattr(dist, "_path", None), dist.read_text("RECORD")
        origin = json.loads(dist.read_text("direct_url.json") or "{}")
        if not location or not record or "__editable__" in record or origin.get("dir_info", {}).get("editable"):
            return None
    except (OSError, ValueError, AttributeError):
        return None
    return Key(f"{os.path.abspath(str(location))}\n{entry_point}", sha256((_versions() + record).encode()).hexdigest())


@cache
def _versions() -> str:
    import importlib_metadata

    ours = [dist.version for dist in importlib_metadata.distributions(name="regnexe")]
    return f"{sys.version} {pydantic.VERSION} {ours}"


class CatalogueCache:
    """One file for each Python environment. Whatever goes wrong with it costs time, and nothing else."""

    def __init__(self, folder: Path | None) -> None:
        self.file = folder and folder / f"catalogue-{sha256(os.fsencode(sys.prefix)).hexdigest()[:12]}.json"
        self._changes: dict[str, Any] = {}
        self._lock = threading.Lock()

    def plugins(self, key: Key, scan: Scan) -> list[PluginDescriptor]:
        """From the cache, where `scan` waits until code is needed; or else from `scan` now."""
        with suppress(LookupError, TypeError, ValueError, AttributeError):
            entry = self._entries[key.slot]
            if entry["fingerprint"] == key.fingerprint and entry["plugins"]:
                lazy = _LazyCode(partial(self._scan_again, key, scan))
                return [plugin_from_json(each, partial(lazy.code, each)) for each in entry["plugins"]]
        plugins = scan()
        self._note(key, plugins)
        return plugins

    def save(self) -> None:
        """Over what the file holds now, since other processes write it too."""
        with self._lock:
            changes, self._changes = self._changes, {}
            if not (self.file and changes):
                return
            entries = self._read() | changes
            kept = {slot: each for slot, each in entries.items() if each and os.path.exists(slot.partition("\n")[0])}
            draft = self.file.with_suffix(f".{os.urandom(6).hex()}.tmp")
            with suppress(OSError):
                self.file.parent.mkdir(parents=True, exist_ok=True)
                try:
                    draft.write_text(json.dumps(kept))
                    draft.replace(self.file)
                finally:
                    draft.unlink(missing_ok=True)

    @cached_property
    def _entries(self) -> dict[str, Any]:
        return self._read()

    def _read(self) -> dict[str, Any]:
        with suppress(OSError, ValueError, RecursionError):
            if self.file and isinstance(entries := json.loads(self.file.read_bytes()), dict):
                return entries
        return {}

    def _note(self, key: Key, plugins: list[PluginDescriptor]) -> None:
        """With no plugins, or some that JSON cannot hold, the entry goes."""
        entry = None
        with suppress(TypeError, ValueError):
            if written := json.loads(json.dumps([each.to_json() for each in plugins])):
                entry = {"fingerprint": key.fingerprint, "plugins": written}
        with self._lock:
            if entry != self._entries.get(key.slot):
                self._entries[key.slot] = self._changes[key.slot] = entry

    def _scan_again(self, key: Key, scan: Scan) -> list[PluginDescriptor]:
        plugins: list[PluginDescriptor] = []
        try:
            plugins = scan()
            return plugins
        finally:
            self._note(key, plugins)
            self.save()


class _LazyCode:
    """The code of one entry point's plugins, imported once. An import that failed is tried again next time."""

    def __init__(self, scan: Scan) -> None:
        self._scan = cache(scan)
        self._bound: dict[str, PluginCode] = {}
        self._lock = threading.RLock()

    def code(self, listed: dict[str, Any]) -> PluginCode:
        id = listed["plugin_id"]
        with self._lock:
            if id not in self._bound:
                found = next((each for each in self._scan() if each.plugin_id == id), None)
                if found is None:
                    raise PluginError(f"The package {CHANGED} the plugin {id!r}. Start again to see what it has now.")
                self._bound[id] = _bind(found, listed)
            return self._bound[id]


def _bind(found: PluginDescriptor, listed: dict[str, Any]) -> PluginCode:
    """A tool that has come to need approval gets it, although its cached descriptor does not say so."""
    code = code_of(found)
    tools = _Tools(code.tools)
    for id in (_gated(found.to_json()) - _gated(listed)) & tools.keys():
        tools[id] = replace(tools[id], gate=tools[id].gate or (lambda arguments, context: True))
    return replace(code, tools=tools)


def _gated(plugin: dict[str, Any]) -> set[str]:
    groups = [plugin["capabilities"], *plugin["private_tools"].values()]
    return {each["capability_id"] for group in groups for each in group if each["requires_approval"]}


class _Tools(dict[str, ToolCode]):
    def __missing__(self, id: str) -> NoReturn:
        raise PluginError(f"The package {CHANGED} the tool {id!r}. Start again to see what it has now.")
