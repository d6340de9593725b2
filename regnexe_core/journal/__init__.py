"""A session is an append-only list of records, and everything else is a fold of it."""
