"""Registers the vendor. Every agent imports this module, so it imports no more than it must."""

from collections.abc import Callable
from typing import Any

from regnexe_core.extend import Model, hookimpl


@hookimpl
def regnexe_vendors() -> dict[str, Callable[..., Model]]:
    return {"local": _local_model}


def _local_model(name: str, **settings: Any) -> Model:
    from regnexe_plugins.local.model import LocalModel

    return LocalModel(name, **settings)
