"""Read, search and change the files under one folder."""

from regnexe_plugins.filesystem.plugin import FileSystem, FileSystemConfig

__all__ = ["FileSystem"]
