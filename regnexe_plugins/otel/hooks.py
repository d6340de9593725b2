"""Turns tracing on if REGNEXE_OTEL asks for it. Every agent imports this module, so it imports no more than it must."""

import os

from regnexe_core.extend import Middleware, hookimpl
from regnexe_plugins import otel


@hookimpl
def regnexe_middleware() -> dict[str, Middleware]:
    """Offer the tracing middleware if REGNEXE_OTEL is on."""
    if not _is_on("REGNEXE_OTEL"):
        return {}
    otel._with_extra("export").ensure_provider()
    return {"otel": otel.Tracing(content=_is_on("REGNEXE_OTEL_CONTENT"))}


def _is_on(variable: str) -> bool:
    return os.environ.get(variable, "").strip().lower() in ("1", "true")
