"""Guided mode, for a model that is too small to choose among tools."""
