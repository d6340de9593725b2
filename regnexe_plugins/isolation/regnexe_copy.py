"""Keeps the copy of Regnexe and its dependencies that all isolated plugins import.

A plugin needs the very Regnexe that its host has, but must not see the rest of the host's packages.
"""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from functools import cache
from hashlib import sha256
from pathlib import Path

import pydantic

import regnexe_core
from regnexe_core.extend import Process, cache_folder

_CORE, _PLUGINS = Path(regnexe_core.__file__).parent, Path(__file__).parents[1]
_WARM_UP = "import sys; sys.path.append(sys.argv[1]); import regnexe_plugins.isolation.worker, docstring_parser"


def copy_folder() -> Path:
    """Return where the copy of this process's Regnexe belongs. It may not have been made yet."""
    return cache_folder().resolve() / "isolated" / f"regnexe-{_fingerprint()}"


async def ensure_copy() -> Path:
    """Make the copy unless it exists, and return its folder. Raises `OSError`."""
    if (folder := copy_folder()).exists():
        return folder
    with tempfile.TemporaryDirectory(prefix="draft-", dir=folder.parent) as temporary:
        draft = Path(temporary, "regnexe")
        draft.mkdir()
        for path in {each.name: each for each in (*_installed_files("regnexe", set()), _CORE, _PLUGINS)}.values():
            if path.exists():
                (shutil.copytree if path.is_dir() else shutil.copy2)(path, draft / path.name)
        # The sandbox cannot write bytecode, and without it each start would take three times as long.
        await Process.run([sys.executable, "-I", "-S", "-c", _WARM_UP, str(draft)], env={})
        try:
            draft.rename(folder)
        except OSError:
            if not folder.exists():  # Otherwise another process has just made the same copy.
                raise
    return folder


@cache
def _fingerprint() -> str:
    files = sorted([*_CORE.rglob("*.py"), *Path(__file__).parent.glob("*.py")])
    state = (sys.version, sys.prefix, pydantic.VERSION, [(str(file), file.stat().st_mtime_ns) for file in files])
    return sha256(ascii(state).encode()).hexdigest()[:16]


def _installed_files(name: str, seen: set[str]) -> Iterator[Path]:
    """Yield the top-level files and folders of an installed distribution and of all that it requires."""
    from importlib_metadata import distribution
    from packaging.requirements import Requirement
    from packaging.utils import canonicalize_name

    seen.add(canonicalize_name(name))
    installed = distribution(name)
    tops = {line.partition(",")[0].partition("/")[0] for line in (installed.read_text("RECORD") or "").splitlines()}
    yield from (Path(str(installed.locate_file(top))) for top in tops - {"", "..", "__pycache__"})
    for required in map(Requirement, installed.requires or ()):
        applies = required.marker is None or required.marker.evaluate({"extra": ""})
        if applies and canonicalize_name(required.name) not in seen:
            yield from _installed_files(required.name, seen)
