"""Reads Claude Code plugins and marketplaces, and Agent Skills."""
