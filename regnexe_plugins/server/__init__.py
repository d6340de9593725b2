"""The HTTP API and the web console. They need the extra `server`."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from regnexe_plugins.server.app import create_app, lifespan

__all__ = ["create_app", "lifespan"]


def __getattr__(name: str) -> Any:
    # Every agent imports this package for its hooks, so FastAPI is imported only when one of these names is used.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from regnexe_plugins.server.command import require_extra

    require_extra()
    from regnexe_plugins.server import app

    return getattr(app, name)
