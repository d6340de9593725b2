"""What plugin authors write, and the scanner that reads it."""
