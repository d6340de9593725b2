"""The server that the conformance suite tests: an agent with the tools and skills that the scenarios name."""

import asyncio
import base64
import itertools
import socket
import sys
import tempfile
from pathlib import Path

import uvicorn

from regnexe_core import File, Question, RegnexeAgentBuilder, Tool, ToolContext, ToolError, agent_skill, tool
from regnexe_plugins.mcp import create_app

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
)
IMAGE = File(PNG, "image/png")
TEXT = {"type": "string"}

SKILLS = {
    "test_simple_prompt": ("", "This is a simple prompt for testing."),
    "test_prompt_with_arguments": ("[arg1, arg2]", "Prompt with arguments: arg1='$arg1', arg2='$arg2'"),
    "test_prompt_with_embedded_resource": ("[resourceUri]", "Please process the embedded resource."),
    "test_prompt_with_image": ("", "Please analyze this image: ![](pixel.png)"),
    "test_input_required_result_prompt": ("[context]", "Use this context: $context"),
}
FILES = {
    "test_simple_prompt/static.txt": b"This is the content of the static text resource.",
    "test_simple_prompt/123/data": b"Data for ID: 123",
    "test_prompt_with_image/pixel.png": PNG,
}
# The suite reads resources at fixed addresses, while ours are named after their skills.
ADDRESSES = {
    b"test://static-text": b"skill://test_simple_prompt/static.txt",
    b"test://example-resource": b"skill://test_simple_prompt/static.txt",
    b"test://template/123/data": b"skill://test_simple_prompt/123/data",
    b"test://static-binary": b"skill://test_prompt_with_image/pixel.png",
}


def form(title=None, **fields):
    return {"type": "object", "properties": fields, **({"title": title} if title else {})}


def choices(*values):
    return [{"const": each, "title": each.title()} for each in values]


DEFAULTS = form(
    name=TEXT | {"default": "John Doe"},
    age={"type": "integer", "default": 30},
    score={"type": "number", "default": 95.5},
    status=TEXT | {"enum": ["active", "inactive", "pending"], "default": "active"},
    verified={"type": "boolean", "default": True},
)
OPTIONS = TEXT | {"enum": ["option1", "option2", "option3"]}
ENUMS = form(
    untitledSingle=OPTIONS,
    titledSingle=TEXT | {"oneOf": choices("value1", "value2", "value3")},
    legacyEnum=TEXT | {"enum": ["opt1", "opt2", "opt3"], "enumNames": ["One", "Two", "Three"]},
    untitledMulti={"type": "array", "items": OPTIONS},
    titledMulti={"type": "array", "items": {"anyOf": choices("value1", "value2", "value3")}},
)
RETURNS = {
    "test_simple_text": "This is a simple text response for testing.",
    "test_logging_tool": "Nothing is logged.",
    "test_image_content": IMAGE,
    "test_audio_content": File(b"RIFF$\0\0\0WAVE", "audio/wav"),
    "test_embedded_resource": File(b"This is an embedded resource content.", "text/plain"),
    "test_multiple_content_types": ["Multiple content types test:", IMAGE, File(b'{"a": 1}', "application/json")],
    "test_elicitation_sep1034_defaults": Question("Check these.", DEFAULTS),
    "test_elicitation_sep1330_enums": Question("Choose.", ENUMS),
    "test_streaming_elicitation": Question("What is your name?"),
    "test_input_required_result_elicitation": Question("What is your name?", form("user_name", name=TEXT)),
    "test_input_required_result_tampered_state": Question("Confirm.", form(ok={"type": "boolean"})),
}

ADDRESS = {"$anchor": "addressDef", "type": "object", "properties": {"street": TEXT, "city": TEXT}}
SCHEMAS = {
    "test_headers": form(region=TEXT | {"x-mcp-header": "Region"}),
    "json_schema_2020_12_tool": {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "$defs": {"address": ADDRESS},
        **form(name=TEXT, address={"$ref": "#/$defs/address"}, contactMethod=TEXT, phone=TEXT, email=TEXT),
        "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
        "if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
        "then": {"required": ["phone"]},
        "else": {"required": ["email"]},
        "additionalProperties": False,
    },
}


@tool("Fail.")
def test_error_handling():
    raise ToolError("This tool intentionally returns an error for testing")


@tool("Report progress.")
async def test_tool_with_progress(ctx: ToolContext):
    for text in ("Started", "Half way", "Finished"):
        ctx.progress(text)
        await asyncio.sleep(0.05)
    return "Done."


@tool("Ask for a name and an address.")
def test_elicitation(message: str):
    return Question(message, form(username=TEXT, email=TEXT))


@tool("Ask once, and go on with the answer.")
def test_input_required_result_request_state(ctx: ToolContext):
    return "state-ok" if ctx.resumed_with else Question("Confirm.", form(ok={"type": "boolean"}), resume_with={"a": 1})


@tool("Ask twice.")
def test_input_required_result_multi_round(ctx: ToolContext):
    if ctx.resumed_with is None:
        return Question("What is your name?", form(name=TEXT), resume_with={})
    return Question("What is your favorite color?", form(color=TEXT))


@tool("Install another tool.")
def test_trigger_tool_change():
    agent.marketplace.install(Tool(name=f"added_{next(counter)}", description="Added.", handler=lambda: ""))


@tool("Install another skill.")
def test_trigger_prompt_change():
    skill = agent_skill(id=f"added_{next(counter)}", description="Added.", system_prompt="Go.")
    agent.marketplace.install(skill(type("Added", (), {})))


def returning(name, value, **options):
    return Tool(name=name, description="Return a fixed value.", handler=lambda **arguments: value, **options)


def write_skills(folder):
    for name, (arguments, text) in SKILLS.items():
        (folder / name).mkdir()
        frontmatter = f"name: {name}\ndescription: A prompt.\narguments: {arguments or '[]'}"
        (folder / name / "SKILL.md").write_text(f"---\n{frontmatter}\n---\n{text}")
    for path, data in FILES.items():
        (folder / path).parent.mkdir(exist_ok=True)
        (folder / path).write_bytes(data)


def with_our_addresses(app):
    def translated(data):
        for theirs, ours in ADDRESSES.items():
            data = data.replace(theirs, ours)
        return data

    async def translate(scope, receive, send):
        async def translated_receive():
            message = await receive()
            return {**message, "body": translated(message["body"])} if "body" in message else message

        headers = [(name, translated(value)) for name, value in scope.get("headers", ())]
        await app({**scope, "headers": headers}, translated_receive, send)

    return translate


async def anyone(request):
    """The suite sends no token."""
    return "tester"


counter = itertools.count()
tools = [each for name, each in list(globals().items()) if name.startswith("test_")]
tools += [returning(name, value) for name, value in RETURNS.items()]
tools += [returning(name, "Done.", parameters=schema) for name, schema in SCHEMAS.items()]
with tempfile.TemporaryDirectory() as folder:
    write_skills(Path(folder))
    builder = RegnexeAgentBuilder().with_tool(*tools)
    for name in SKILLS:
        builder.with_directory(Path(folder, name))
    with builder.build() as agent:
        app = with_our_addresses(create_app(agent, authenticate=anyone, delegate=False))
        uvicorn.Server(uvicorn.Config(app, log_level="error")).run([socket.socket(fileno=int(sys.argv[1]))])
