"""The builder, the agent and its sessions: the only place that wires the rest together."""
