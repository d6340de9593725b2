"""Test plugins without a real model. The pytest fixtures, in `fixtures`, come with the install."""

from regnexe_core.testing.scripted import ScriptedModel, call
from regnexe_core.testing.store_contract import StoreContract

__all__ = ["ScriptedModel", "StoreContract", "call"]
