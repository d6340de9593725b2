"""Turns a server's elicitation into a question for the user, and the user's answer into the server's response."""

from typing import Any

from mcp import types

from regnexe_core import Question

Json = dict[str, Any]

# A server that only wants a yes or a no sends a form without fields, to which `{}` is an answer too.
_CONFIRMATION = {"type": ["boolean", "object"]}


def to_json(params: types.ElicitRequestParams) -> Json:
    """Return the parts of an elicitation that the user is shown, in a form that can be saved with the session."""
    return params.model_dump(mode="json", by_alias=True, include={"message", "requested_schema", "url"})


def question_for(asked: Json, saved: Json) -> Question:
    """Return the question that asks an elicitation. Its tool is called again with `saved` and `asked`."""
    text, schema = asked["message"].strip() or "The MCP server asks for your input.", _CONFIRMATION
    if "url" in asked:  # We never open it ourselves.
        text += f"\n\nIf you trust this address, open it, and answer true once you are done there: {asked['url']}"
    elif _fields(asked):
        required = [name for name in asked["requestedSchema"].get("required") or () if name not in _defaults(asked)]
        schema = asked["requestedSchema"] | {"required": required}
    return Question(text, schema, resume_with=saved | {"asked": asked})


def response_to(asked: Json, answer: Any) -> Json:
    """Return the response to an elicitation. `answer` is None if the user declined."""
    if answer is None or answer is False:
        return {"action": "decline"}
    if "url" in asked:
        return {"action": "accept"}
    given = {name: answer[name] for name in _fields(asked) if name in answer}
    return {"action": "accept", "content": _defaults(asked) | given}


def _fields(asked: Json) -> Json:
    return asked["requestedSchema"].get("properties") or {}


def _defaults(asked: Json) -> Json:
    return {name: each["default"] for name, each in _fields(asked).items() if each.get("default") is not None}
