"""First-party plugins. They use public names only, and register through entry points as anyone else would."""
