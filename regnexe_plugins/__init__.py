"""First-party plugins. They use public names only, and register through entry points as anyone else would."""

from os import PathLike

__all__ = ["builtin_plugins"]


def builtin_plugins(root: str | PathLike[str] = ".") -> list[object]:
    """The filesystem, shell and orchestration plugins, for `with_plugin(*builtin_plugins(root=...))`."""
    from pathlib import Path

    from regnexe_plugins.filesystem import FileSystem
    from regnexe_plugins.orchestration import Orchestration
    from regnexe_plugins.shell import Shell

    return [FileSystem(root=Path(root)), Shell(root=Path(root)), Orchestration()]
