"""Registers the vendor. Every agent imports this module, so it imports no more than it must."""

from collections.abc import Callable
from typing import Any

from regnexe_core.extend import Model, hookimpl


@hookimpl
def regnexe_vendors() -> dict[str, Callable[..., Model]]:
    """Return the vendor `local`."""
    return {"local": _local_model}


def _local_model(name: str, *, tool_calling: str | None = None, **settings: Any) -> Model:
    """`tool_calling` is named here so that the provider leaves it to this model, which knows its own template."""
    from regnexe_plugins.local.model import LocalModel

    return LocalModel(name, tool_calling=tool_calling, **settings)
