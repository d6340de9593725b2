"""Reads Regnexe's own plugin folders: plugin.yaml, Python files and script tools."""
