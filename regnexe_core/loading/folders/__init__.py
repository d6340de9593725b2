"""Plugins in folders."""
