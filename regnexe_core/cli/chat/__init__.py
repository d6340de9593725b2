"""The chat, and the approval prompts that other commands share with it."""
