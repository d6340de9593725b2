"""Settings as the fields that each generation of Claude takes."""

import re

from regnexe_core.errors import ModelSetupError
from regnexe_core.models.messages import Json
from regnexe_core.models.model import ModelRequest
from regnexe_core.models.protocols.anthropic.schema import strict_schema
from regnexe_core.models.protocols.base import Target
from regnexe_core.models.tool_names import wire_name

_Version = tuple[int, int]

_NOT_CLAUDE = (0, 0)
_LEAST_BUDGET = 1_024
_BUDGETS = {"minimal": 1_024, "low": 2_048, "medium": 8_192, "high": 16_384, "xhigh": 24_576, "max": 24_576}
_CHOICES = {"auto": "auto", "none": "none", "required": "any"}


def to_fields(request: ModelRequest, target: Target, *, began_without_thinking: bool) -> Json:
    settings, version = target.settings, _version(target.model)
    extra = dict(settings.extra_body or {})
    fields: Json = {
        "model": target.model,
        "stream": request.stream,
        "max_tokens": extra.get("max_tokens") or settings.max_tokens or _default_max_tokens(version),
        "tool_choice": _tool_choice(settings.tool_choice) if request.tools or extra.get("tools") else None,
    }
    # Thinking cannot be combined with a forced call.
    if settings.reasoning_effort and (fields["tool_choice"] or {}).get("type") not in ("any", "tool"):
        fields["thinking"] = _thinking(settings.reasoning_effort, version, fields["max_tokens"])
    output_config = _output_config(request, target, version) | (extra.pop("output_config", None) or {})
    fields |= {"output_config": output_config or None, **extra}
    thinking = (fields.get("thinking") or {}).get("type", "disabled")
    if thinking == "enabled" and began_without_thinking:
        fields["thinking"], thinking = None, "disabled"  # It cannot be switched on amid a round of tool calls.
    if thinking == "disabled":  # Thinking allows no temperature but the default.
        fields.setdefault("temperature", settings.temperature)
    return {name: value for name, value in fields.items() if value is not None}


def _version(model: str) -> _Version:
    """Of claude-3-5-haiku, claude-opus-4-20250514, anthropic/claude-sonnet-4.5 and the like."""
    if found := re.search(r"claude-(?:[a-z]+-)?(\d{1,2})(?:[-.](\d{1,2}))?(?!\d)", model.lower()):
        return int(found[1]), int(found[2] or 0)
    return (5, 0) if "claude-mythos" in model.lower() else _NOT_CLAUDE


def _default_max_tokens(version: _Version) -> int:
    """The field is required, and a value above the model's own limit is refused."""
    if version >= (3, 7):
        return 32_000
    return 4_096 if version == (3, 0) else 8_192


def _tool_choice(choice: str | Json | None) -> Json | None:
    if not isinstance(choice, str):
        return choice
    return {"type": _CHOICES[choice]} if choice in _CHOICES else {"type": "tool", "name": wire_name(choice)}


def _thinking(effort: str, version: _Version, max_tokens: int) -> Json:
    if effort == "none":
        return {"type": "disabled"}
    if version >= (4, 6):
        return {"type": "adaptive", "display": "summarized"}
    if effort not in _BUDGETS:
        raise ModelSetupError(f"There is no reasoning_effort {effort!r}. Use one of: none, {', '.join(_BUDGETS)}.")
    if max_tokens <= _LEAST_BUDGET:
        raise ModelSetupError(
            f"max_tokens={max_tokens} is too few to think. Raise it above {_LEAST_BUDGET}, or drop reasoning_effort."
        )
    return {"type": "enabled", "budget_tokens": max(_LEAST_BUDGET, min(_BUDGETS[effort], max_tokens * 3 // 4))}


def _output_config(request: ModelRequest, target: Target, version: _Version) -> Json:
    config: Json = {}
    effort = target.settings.reasoning_effort
    if effort and effort != "none" and version >= (4, 6):
        config["effort"] = {"minimal": "low", "xhigh": "xhigh" if version >= (4, 7) else "high"}.get(effort, effort)
    if request.output_schema and version >= (4, 5) and (schema := strict_schema(request.output_schema)):
        config["format"] = {"type": "json_schema", "schema": schema}
    return config
