"""Ranks by meaning, with a small embedding model."""
