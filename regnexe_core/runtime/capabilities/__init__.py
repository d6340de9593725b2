"""What a run may call, and what its model is shown."""
