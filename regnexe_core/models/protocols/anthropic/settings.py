"""Turns a model's settings into the fields of a Messages request."""

from regnexe_core.errors import ModelSetupError
from regnexe_core.models.families import Family
from regnexe_core.models.messages import Json
from regnexe_core.models.model import ModelRequest
from regnexe_core.models.protocols.anthropic.schema import strict_schema
from regnexe_core.models.protocols.base import Target
from regnexe_core.models.tool_names import wire_name

_LEAST_BUDGET = 1_024
_BUDGETS = {"minimal": 1_024, "low": 2_048, "medium": 8_192, "high": 16_384, "xhigh": 24_576, "max": 24_576}
_CHOICES = {"auto": "auto", "none": "none", "required": "any"}


def to_fields(request: ModelRequest, target: Target, *, began_without_thinking: bool) -> Json:
    """Return the fields of a request other than its system prompt, its messages and our tools."""
    settings, family = target.settings, target.family
    extra = dict(settings.extra_body or {})
    effort = target.reasoning_effort
    fields: Json = {"anthropic_version": "vertex-2023-10-16"} if target.quirks.model_in_url else {"model": target.model}
    fields |= {
        "stream": request.stream,
        "max_tokens": extra.get("max_tokens") or settings.max_tokens or family.default_max_tokens,
        "tool_choice": _tool_choice(settings.tool_choice) if request.tools or extra.get("tools") else None,
    }
    # Thinking cannot be combined with a forced call.
    if effort and (fields["tool_choice"] or {}).get("type") not in ("any", "tool"):
        fields["thinking"] = _thinking(effort, family, fields["max_tokens"])
    output_config = _output_config(request, effort, family) | (extra.pop("output_config", None) or {})
    fields |= {"output_config": output_config or None, **extra}
    if family.binds_thinking:
        fields["thinking"] = _dropping_stale_blocks(fields.get("thinking") or {})
    thinking = (fields.get("thinking") or {}).get("type", "disabled")
    if thinking == "enabled" and began_without_thinking:
        fields["thinking"], thinking = None, "disabled"  # Thinking cannot start in the middle of a round of calls.
    if thinking == "disabled":  # Thinking allows no temperature but the default.
        fields.setdefault("temperature", target.temperature)
    return {name: value for name, value in fields.items() if value is not None}


def _dropping_stale_blocks(thinking: Json) -> Json:
    """Ask the vendor to drop thinking blocks that no longer fit the conversation, and not to refuse the request.

    They stop fitting whenever the prompt, the tools or earlier messages change, as after a search or a compaction.
    """
    if thinking.get("type", "adaptive") != "adaptive":
        return thinking
    return {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}, **thinking}


def _tool_choice(choice: str | Json | None) -> Json | None:
    if not isinstance(choice, str):
        return choice
    return {"type": _CHOICES[choice]} if choice in _CHOICES else {"type": "tool", "name": wire_name(choice)}


def _thinking(effort: str, family: Family, max_tokens: int) -> Json:
    if effort == "none":
        return {"type": "disabled"}
    if family.thinks_adaptively:
        return {"type": "adaptive", "display": "summarized"}
    if effort not in _BUDGETS:
        raise ModelSetupError(f"There is no reasoning_effort {effort!r}. Use one of: none, {', '.join(_BUDGETS)}.")
    if max_tokens <= _LEAST_BUDGET:
        raise ModelSetupError(
            f"max_tokens={max_tokens} is too few to think. Raise it above {_LEAST_BUDGET}, or drop reasoning_effort."
        )
    return {"type": "enabled", "budget_tokens": max(_LEAST_BUDGET, min(_BUDGETS[effort], max_tokens * 3 // 4))}


def _output_config(request: ModelRequest, effort: str | None, family: Family) -> Json:
    config: Json = {}
    if effort and effort != "none" and family.thinks_adaptively:
        nearest = {"minimal": "low", "xhigh": "xhigh" if family.takes_xhigh_effort else "high"}
        config["effort"] = nearest.get(effort, effort)
    if request.output_schema and family.takes_output_schema and (schema := strict_schema(request.output_schema)):
        config["format"] = {"type": "json_schema", "schema": schema}
    return config
