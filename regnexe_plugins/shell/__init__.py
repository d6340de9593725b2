"""Runs shell commands, with a person's approval. It is not a sandbox."""

from regnexe_plugins.shell.plugin import Shell

__all__ = ["Shell"]
