"""Threads, event loops and forks, handled in one place."""
