"""Plugins in folders: our own, Agent Skills, and Claude Code plugins and marketplaces."""

from regnexe_core.loading.folders.find import load_directory

__all__ = ["load_directory"]
