"""Installs a source with uv and scans it. Both steps may run the source's own code, so both run in the sandbox."""

import asyncio
import json
import os
import re
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from regnexe_core import PluginError, ToolError
from regnexe_core.extend import Process
from regnexe_plugins.isolation.environment import BASE_VARIABLES, Environment
from regnexe_plugins.isolation.grants import Grants
from regnexe_plugins.isolation.process import START_SECONDS, PluginProcess
from regnexe_plugins.isolation.regnexe_copy import ensure_copy
from regnexe_plugins.isolation.sandbox import NO_SANDBOX, Mount, confined
from regnexe_plugins.isolation.sources import Source

INSTALL_SECONDS = 900
# These tell uv where packages come from and how to get there. No other variable reaches a build.
_NETWORK_VARIABLES = re.compile(
    r"UV_(DEFAULT_INDEX|(EXTRA_)?INDEX(_.*)?|NO_INDEX|FIND_LINKS|OFFLINE|NATIVE_TLS|SYSTEM_CERTS|HTTP_TIMEOUT)"
    r"|(?i:(https?|all|no)_proxy)|SSL_CERT_(FILE|DIR)|GIT_SSL_CAINFO"
)


async def install(source: Source, environment: Environment, grants: Grants, cwd: Path) -> None:
    """Install and scan a source. Raises `PluginError`, and then leaves nothing behind."""
    try:
        environment.root.parent.mkdir(parents=True, exist_ok=True)
        draft = Environment(Path(tempfile.mkdtemp(prefix="draft-", dir=environment.root.parent)))
        try:
            load = await _Installer(source, draft, grants).run()
            plugins = await _scan(source, draft, grants, cwd, load)
            # The scan names files in the draft, which is about to be renamed.
            scan = json.dumps({"load": load, "plugins": plugins}).replace(draft.root.name, environment.root.name)
            (draft.root / "plugins.json").write_text(scan)
            _publish(draft, environment)
        finally:
            shutil.rmtree(draft.root, ignore_errors=True)
    except OSError as error:
        raise PluginError(f"{source} cannot be installed in {environment.root.parent}: {error}") from None


def _publish(draft: Environment, environment: Environment) -> None:
    if environment.root.exists() and environment.read_scan() is None:
        shutil.rmtree(environment.root)  # It is damaged.
    try:
        draft.root.rename(environment.root)
    except OSError:
        if environment.read_scan() is None:  # Otherwise another process has just installed the same.
            raise


async def _scan(source: Source, draft: Environment, grants: Grants, cwd: Path, load: dict[str, Any]) -> list[Any]:
    """Import the plugins to describe them. That gets no network and writes no file, whatever is granted for later."""
    readable = [path for path in (*grants.read, *grants.write) if path.exists()]
    launch = draft.launch(grants.model_copy(update={"read": readable, "write": [], "network": False}), cwd)
    process = PluginProcess(source.name, launch)
    try:
        async with asyncio.timeout(START_SECONDS):
            plugins = await process.request({"do": "describe", "load": load})
    except TimeoutError:
        raise PluginError(f"Importing {source} took more than {START_SECONDS} seconds.") from None
    except ToolError as error:
        words = str(error).replace(str(draft.root / "source"), str(Path(source.location).parent))
        raise PluginError(f"{source} cannot be loaded: {words}") from None
    finally:
        await process.close()
    if not plugins or not isinstance(plugins, list):
        raise PluginError(
            f"{source} has no plugin. A package names its plugins as entry points in the group 'regnexe.plugins', "
            "and any other folder needs a plugin.yaml or a SKILL.md."
        )
    return plugins


class _Installer:
    def __init__(self, source: Source, draft: Environment, grants: Grants) -> None:
        self._source, self._root, self._python, self._grants = source, draft.root, draft.python, grants
        self._variables = {name: value for name, value in os.environ.items() if _NETWORK_VARIABLES.fullmatch(name)}
        self._readable: list[Path] = []

    async def run(self) -> dict[str, Any]:
        """Make the environment, and return what the worker is to load from it."""
        root, source = self._root, self._source
        for name in ("source", "venv", "build"):
            (root / name).mkdir()
        interpreter = Path(sys.executable).resolve()
        await self._uv("venv", "--relocatable", "--no-project", "--python", str(interpreter), str(root / "venv"))
        # This puts Regnexe and its dependencies last on the path, behind any versions that the plugin installs.
        site = Path(sysconfig.get_path("purelib", "venv", {"base": str(root / "venv")}))
        (site / "regnexe.pth").write_text(os.path.relpath(await ensure_copy(), site) + "\n")

        copy = None if source.kind == "remote" else source.copy_into(root / "source", self._grants.write)
        self._readable = list(self._local_files(copy))
        if wanted := self._requirements(copy):
            # The plugin must use this process's Regnexe, and uv must never fetch a package that has its name.
            (root / "excludes.txt").write_text("regnexe\n")
            (root / "constraints.txt").write_text("pydantic>=2.11\n")
            limits = ["--excludes", str(root / "excludes.txt"), "--constraints", str(root / "constraints.txt")]
            await self._uv("pip", "install", "--python", str(self._python), "--compile-bytecode", *limits, *wanted)
        shutil.rmtree(root / "build", ignore_errors=True)
        if source.kind in ("script", "folder"):
            return {"path": str(copy)}
        return {"distribution": canonicalize_name(source.name)}

    def _requirements(self, copy: Path | None) -> list[str]:
        if copy is None or self._source.kind in ("project", "archive"):
            return ["--", str(copy or self._source.location)]
        if self._source.kind == "script":
            return ["--requirements", str(copy)] if b"# /// script" in copy.read_bytes() else []
        lists = [copy / name for name in ("requirements.txt", "pyproject.toml")]
        return [word for file in lists if file.is_file() for word in ("--requirements", str(file))]

    def _local_files(self, copy: Path | None) -> Iterator[Path]:
        """Yield what uv must read outside the copy: what the user's own settings name, and wheels that are required."""
        usual = (Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "uv/uv.toml"), "/etc/uv/uv.toml")
        if config := os.environ.get("UV_CONFIG_FILE") or next(filter(os.path.isfile, map(str, usual)), ""):
            self._variables["UV_CONFIG_FILE"] = os.path.abspath(config)
        remote = self._source.location if copy is None else ""
        for setting in (*self._variables.values(), remote):
            for place in re.findall(r"(?:^|file://|[,\s=])(/[^\s,@#]+)", setting):
                yield Path(place)
        manifests = [copy, copy / "pyproject.toml", copy / "requirements.txt"] if copy else []
        for file in manifests:
            if file.is_file() and not file.is_symlink() and file.suffix in (".py", ".toml", ".txt"):
                wheels = map(Path, re.findall(r"file://(/[^\s\"']+\.whl)", file.read_text(errors="replace")))
                yield from (wheel for wheel in wheels if wheel.is_file() and wheel.resolve().suffix == ".whl")

    async def _uv(self, *arguments: str) -> None:
        root, uv = self._root, _find_uv()
        # Each source has a cache of its own, since a build could poison a shared one for other plugins.
        own = {"HOME": "build", "TMPDIR": "build", "UV_CACHE_DIR": "build/cache"}
        variables = BASE_VARIABLES | self._variables | {name: str(root / folder) for name, folder in own.items()}
        command = [uv, "--quiet", "--color", "never", "--no-python-downloads", *arguments]
        if self._grants.sandbox:
            writable = [Mount(root / name, writable=True) for name in ("source", "venv", "build")]
            mounts = [Mount(root), *writable, *map(Mount, (Path(uv), *self._readable))]
            command = confined(command, own=mounts, granted=(), network=True, cwd=root / "build")
        result = await Process.run(command, env=variables, cwd=root / "build", timeout=INSTALL_SECONDS)
        if result.exit_code is None:
            raise PluginError(f"Installing {self._source} took more than {INSTALL_SECONDS} seconds.")
        if result.exit_code and result.errors.startswith("bwrap:"):
            raise PluginError(f"The sandbox does not work here ({result.errors.strip()}). {NO_SANDBOX}")
        if result.exit_code:
            words = result.errors.strip().replace(self._source.location, str(self._source))
            raise PluginError(f"uv could not install {self._source}:\n{words}")


def _find_uv() -> str:
    try:
        from uv import find_uv_bin
    except ImportError:
        raise PluginError(
            "Isolated plugins need uv. Where Regnexe is installed, run: pip install 'regnexe[isolation]'"
        ) from None
    return os.path.realpath(find_uv_bin())
