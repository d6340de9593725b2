"""`ToolContext` is defined in `regnexe_core.plugins.tools`."""

from regnexe_core.plugins.tools import ToolContext

__all__ = ["ToolContext"]
