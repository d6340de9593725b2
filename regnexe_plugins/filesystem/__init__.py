"""Read, search and change the files under one folder."""

from regnexe_plugins.filesystem.plugin import FileSystem

__all__ = ["FileSystem"]
