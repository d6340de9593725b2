"""Writes requests and reads replies in each vendor's format. Nothing here does I/O."""
