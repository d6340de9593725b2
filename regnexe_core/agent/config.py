"""Fills a plugin's `config` model."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ValidationError

from regnexe_core.errors import PluginError
from regnexe_core.plugins.descriptors import PluginDescriptor
from regnexe_core.plugins.parameters import validation_faults


class Configs:
    def __init__(self, given: Mapping[str, Mapping[str, Any]]) -> None:
        self._given = given

    def fill(self, plugin: PluginDescriptor, model: type[BaseModel]) -> BaseModel:
        try:
            return model.model_validate(self._given.get(plugin.plugin_id, {}))
        except ValidationError as error:
            faults = "; ".join(validation_faults(error))
            raise PluginError(f"plugin {plugin.plugin_id!r} has a wrong config: {faults}.") from None
