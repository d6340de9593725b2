"""The names that extension authors import: for models, stores, rankers, middleware and hooks."""

from regnexe_core.hooks import Loader, hookimpl
from regnexe_core.journal.store import Claim, SessionInfo, SessionKey, Store
from regnexe_core.marketplace.protocol import Ranker
from regnexe_core.models.messages import Message, Reasoning, Reply, Text, ToolCall, ToolResult, ToolSpec, Usage
from regnexe_core.models.model import Model, ModelRequest
from regnexe_core.models.vendors import VendorSpec
from regnexe_core.runtime.middleware import Middleware, ModelStep, ToolStep

__all__ = [
    "Claim",
    "Loader",
    "Message",
    "Middleware",
    "Model",
    "ModelRequest",
    "ModelStep",
    "Ranker",
    "Reasoning",
    "Reply",
    "SessionInfo",
    "SessionKey",
    "Store",
    "Text",
    "ToolCall",
    "ToolResult",
    "ToolSpec",
    "ToolStep",
    "Usage",
    "VendorSpec",
    "hookimpl",
]
