"""Where plugins are installed, checked against each other, searched and started."""
