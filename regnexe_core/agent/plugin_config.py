"""Fills a plugin's `config` model: from code, then `REGNEXE_<PLUGIN>_<FIELD>` variables, then `regnexe.toml`."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, get_args

from pydantic import BaseModel, SecretStr, ValidationError

from regnexe_core.agent.settings import FILE
from regnexe_core.errors import PluginError, did_you_mean
from regnexe_core.plugins.descriptors import PluginDescriptor, code_of
from regnexe_core.plugins.schema.arguments import validation_faults

Tables = Mapping[str, Mapping[str, Any]]


class Configs:
    """The values for plugins' config models, by plugin id."""

    def __init__(self, from_code: Tables, from_file: Tables) -> None:
        self.from_code, self.from_file = from_code, from_file

    def check(self, plugin: PluginDescriptor) -> None:
        """Raise `PluginError` if a plugin's config is wrong or unwanted. This imports a plugin that takes one."""
        if plugin.configurable and (model := code_of(plugin).config):
            self.fill(plugin, model)
        elif plugin.plugin_id in self.from_code:
            raise PluginError(
                f"plugin {plugin.plugin_id!r} ({plugin.source}) is given a config, but takes none. "
                "Declare one with @plugin(config=...), and pass the class, not an instance."
            )

    def disabled_ids(self, plugin: PluginDescriptor) -> list[str]:
        """Return the ids of the capabilities that a plugin's config turns off. Raises `PluginError` as `fill` does."""
        if not plugin.disables_by_config or (code := code_of(plugin)).disabled is None:
            return []
        config = self.fill(plugin, code.config) if plugin.configurable and code.config else code.subject.config
        return [f"{plugin.plugin_id}.{name}" for name in code.disabled(config)]

    def fill(self, plugin: PluginDescriptor, model: type[BaseModel]) -> BaseModel:
        """Return a plugin's validated config. Raises `PluginError`, which names fields and never shows values."""
        id = plugin.plugin_id
        values = {**self.from_file.get(id, {}), **_variables(id, model), **self.from_code.get(id, {})}
        known = [name for key, field in model.model_fields.items() for name in (key, field.alias) if name]
        unknown = [name for name in values if name not in known] if model.model_config.get("extra") is None else []
        faults = [f"{name}: there is no such field.{did_you_mean(name, known)}".rstrip(".?") for name in unknown]
        example = "<field>"
        try:
            config = model.model_validate(values, by_name=True)
            if not faults:
                return config
        except ValidationError as error:
            faults += validation_faults(error)
            example = str(next(iter(error.errors()[0]["loc"]), example))
        # Raising inside `except` would chain pydantic's error, which shows the values, secrets among them.
        raise PluginError(
            f"plugin {id!r} has a wrong config. {'; '.join(faults)}. "
            f"Set it with with_plugin_config, {_prefix(id)}{example.upper()} or [plugins.{id}] in {FILE}."
        )


def _prefix(plugin_id: str) -> str:
    return f"REGNEXE_{re.sub('[^A-Za-z0-9]', '_', plugin_id).upper()}_"


def _variables(plugin_id: str, model: type[BaseModel]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, field in model.model_fields.items():
        if text := os.environ.get(_prefix(plugin_id) + name.upper()):
            values[name] = text
            takes_text = field.annotation in (str, SecretStr) or text.lstrip()[:1] not in ("[", "{")
            if not takes_text and get_args(field.annotation) not in ((str, type(None)), (SecretStr, type(None))):
                with suppress(ValueError):
                    values[name] = json.loads(text)
    return values
