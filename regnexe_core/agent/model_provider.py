"""From a vendor and a name to a model."""

import asyncio
from collections.abc import Sequence
from typing import Any

from regnexe_core.errors import ModelSetupError, did_you_mean
from regnexe_core.hooks import Hooks
from regnexe_core.models.fallback import with_fallbacks
from regnexe_core.models.model import Model
from regnexe_core.models.vendors import VENDORS


class ModelProvider:
    """Knows the built-in vendors, and those that installed hooks add."""

    def __init__(self, *, _hooks: Hooks | None = None) -> None:
        self._hooks = _hooks or Hooks()

    def resolve(
        self, vendor: str, name: str | None = None, *, fallbacks: Sequence[Model | str] = (), **settings: Any
    ) -> Model:
        """Takes a vendor and a model's name, or "vendor:model". This needs no key and no network.

        `fallbacks` take over, in order, when the retries end. They share no setting and no key with this model.
        """
        if name is None:
            vendor, _, name = vendor.partition(":")
        vendor, name = vendor.strip().lower(), name.strip()
        if not name:
            raise ModelSetupError(
                f"{vendor!r} is no model. Write 'vendor:model', such as 'deepseek:deepseek-v4-flash'."
            )
        vendors = VENDORS if vendor in VENDORS else VENDORS | self._hooks.gather("regnexe_vendors")
        if vendor not in vendors:
            advice = did_you_mean(vendor, map(str, vendors)) or f" The vendors are: {', '.join(sorted(vendors))}."
            raise ModelSetupError(f"There is no vendor {vendor!r}.{advice}")
        listed = [fallbacks] if isinstance(fallbacks, str | Model) else fallbacks
        others = [self.resolve(each) if isinstance(each, str) else each for each in listed]
        return with_fallbacks(vendors[vendor](name, **settings), others)


class Models:
    """The models of one agent, each made once."""

    def __init__(self, provider: ModelProvider, default: Model | str | None) -> None:
        self._provider, self._default = provider, default
        self._used: dict[str | int, Model] = {}

    def get(self, choice: Model | str | None) -> Model:
        choice = choice or self._default
        if not choice:
            raise ModelSetupError(
                "No model is set. Set REGNEXE_MODEL to 'vendor:model', pass -m, or call with_model()."
            )
        key = choice if isinstance(choice, str) else id(choice)
        if key not in self._used:
            self._used[key] = self._provider.resolve(choice) if isinstance(choice, str) else choice
        return self._used[key]

    async def aclose(self) -> None:
        await asyncio.gather(*(model.aclose() for model in self._used.values()))
