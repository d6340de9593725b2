"""Who drives a session, and from which process."""
