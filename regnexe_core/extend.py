"""The names that extension authors import: for models, stores, engines, rankers, middleware and hooks."""

from regnexe_core.errors import OutcomeUnknown, UnreadableJournal
from regnexe_core.hooks import CommandOptions, Loader, hookimpl
from regnexe_core.journal.store import Claim, SessionInfo, SessionKey, Store
from regnexe_core.models.messages import Message, Reasoning, Reply, Text, ToolCall, ToolResult, ToolSpec, Usage
from regnexe_core.models.model import Model, ModelRequest
from regnexe_core.models.vendors import VendorSpec, environment_without_keys
from regnexe_core.plugins.descriptors import plugin_of
from regnexe_core.plugins.tools import ToolSource
from regnexe_core.runtime.engine import Broadcasting, Engine
from regnexe_core.runtime.loop import run_loop
from regnexe_core.runtime.middleware import Middleware, ModelStep, ToolStep
from regnexe_core.runtime.sessions.engine_worker import Worker
from regnexe_core.search.index import Ranker

__all__ = [
    "Broadcasting",
    "Claim",
    "CommandOptions",
    "Engine",
    "Loader",
    "Message",
    "Middleware",
    "Model",
    "ModelRequest",
    "ModelStep",
    "OutcomeUnknown",
    "Ranker",
    "Reasoning",
    "Reply",
    "SessionInfo",
    "SessionKey",
    "Store",
    "Text",
    "ToolCall",
    "ToolResult",
    "ToolSource",
    "ToolSpec",
    "ToolStep",
    "UnreadableJournal",
    "Usage",
    "VendorSpec",
    "Worker",
    "environment_without_keys",
    "hookimpl",
    "plugin_of",
    "run_loop",
]
