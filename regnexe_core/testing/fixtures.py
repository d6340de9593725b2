"""The pytest plugin. It has no hook and no automatic fixture, so it changes nothing for a test that does not ask."""

from typing import Any

import pytest

from regnexe_core.agent.model_provider import Models
from regnexe_core.loading import entry_points
from regnexe_core.models.model import Model
from regnexe_core.testing.scripted import ScriptedModel


@pytest.fixture
def scripted_model(monkeypatch: pytest.MonkeyPatch) -> ScriptedModel:
    """Replaces every model, sub-agents' too, of the agents that the test builds. Give it replies with `play`."""
    model, real = ScriptedModel(), Models.get

    def get(models: Models, choice: Model | str | None) -> Model:
        if isinstance(choice, str):
            real(models, choice)  # A misspelt vendor fails here as it would for a user. No request is made.
        return model

    monkeypatch.setattr(Models, "get", get)
    return model


@pytest.fixture
def no_installed_plugins(monkeypatch: pytest.MonkeyPatch) -> None:
    """Hides the plugins that pip installed from the agents that the test builds."""
    real = entry_points.entry_points

    def others(group: str) -> list[Any]:
        return [] if group == entry_points.GROUP else real(group)

    monkeypatch.setattr(entry_points, "entry_points", others)
