"""OpenTelemetry spans for runs, model requests and calls. Needs the extra `otel`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from regnexe_core import PluginError

if TYPE_CHECKING:
    from regnexe_plugins.otel.tracing import Tracing

__all__ = ["Tracing"]


def __getattr__(name: str) -> Any:
    # Every agent imports this package for its hooks, and must not pay for OpenTelemetry.
    if name != "Tracing":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _with_extra("tracing").Tracing


def _with_extra(module: str) -> Any:
    try:
        return import_module(f"{__name__}.{module}")
    except ModuleNotFoundError as error:
        raise PluginError(
            f"Tracing needs {error.name}. Where Regnexe is installed, run: pip install 'regnexe[otel]'"
        ) from error
