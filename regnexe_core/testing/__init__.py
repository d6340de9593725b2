"""Test plugins without a real model. The pytest fixtures, in `fixtures`, come with the install."""

from regnexe_core.testing.scripted import ScriptedModel, call

__all__ = ["ScriptedModel", "call"]
