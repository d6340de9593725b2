"""The built-in places to keep journals: memory and SQLite."""
