"""A store for sessions that several machines share. Choose it with a `postgresql://` URL."""
