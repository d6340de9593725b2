import pytest

from regnexe_core import ModelError, RegnexeAgentBuilder, tool
from regnexe_core.extend import Message, ModelRequest, ToolSpec

STRING, INTEGER = {"type": "string"}, {"type": "integer"}


def spec(name, description, required=None, optional=None, read_only=True):
    required = required or {}
    schema = {"type": "object", "properties": {**required, **(optional or {})}, "required": list(required)}
    schema["$defs"] = {
        "Unit": {"enum": ["celsius", "fahrenheit"], "type": "string"},
        "Place": {"type": "object", "properties": {"city": STRING}, "required": ["city"]},
    }
    return ToolSpec(name, description, schema, read_only)


COUNT = spec("files__count_lines", "Count the lines in a text file.", {"path": STRING})
WEATHER = spec("weather", "Get the weather.", {"city": STRING}, {"unit": {"$ref": "#/$defs/Unit"}, "days": INTEGER})
TIME = spec("get_time", "Tell the time.", optional={"city": {"anyOf": [STRING, {"type": "null"}]}})
LIST = spec("list_files", "List a folder.", {"folder": STRING}, {"hidden": {"type": "boolean"}})
ADD = spec("add", "Add two numbers.", {"a": {"type": "number"}, "b": {"type": "number"}})
ROUTE = spec("route", "Find trains to and from a station.", {"origin": STRING, "destination": STRING})


async def reply_to(model, goal, *tools, **options):
    return await model.complete(ModelRequest([Message.of("user", goal)], tools, **options))


@pytest.mark.parametrize(
    ("typed", "path"),
    [
        ("README.md?", "README.md"),
        ("docs/a-b.v2.md.", "docs/a-b.v2.md"),
        ("./x?", "./x"),
        ("../up/x_1", "../up/x_1"),
        ("Makefile?", "Makefile"),
        ("the file LICENSE, please?", "LICENSE"),
        (".gitignore?", ".gitignore"),
        ("lines.txt?\r\n", "lines.txt"),
        ("2024?", "2024"),
        ("文档.md?", "文档.md"),
        (r"C:\Users\ann\new.txt?", r"C:\Users\ann\new.txt"),
        ('"/tmp/a b/c.txt"?', "/tmp/a b/c.txt"),
        ("'ann's notes.txt'.", "ann's notes.txt"),
        ("app/(auth)/[id].tsx?", "app/(auth)/[id].tsx"),
    ],
)
async def test_a_path_is_copied_exactly(small, typed, path):
    reply = await reply_to(small, f"How many lines are in {typed}", WEATHER, COUNT)
    assert [(call.name, call.arguments) for call in reply.tool_calls] == [("files__count_lines", {"path": path})]


@pytest.mark.parametrize(
    ("goal", "offered", "arguments"),
    [
        ("What is the weather in Buenos Aires?", WEATHER, {"city": "Buenos Aires"}),
        ("Weather in Oslo for 3 days in fahrenheit", WEATHER, {"city": "Oslo", "unit": "fahrenheit", "days": 3}),
        ("What time is it right now?", TIME, {}),
        ("What time is it in Tokyo?", TIME, {"city": "Tokyo"}),
        ("List the files in src", LIST, {"folder": "src"}),
        ("List the files in src, with hidden ones", LIST, {"folder": "src", "hidden": True}),
        ("List the files in src, without hidden ones", LIST, {"folder": "src", "hidden": False}),
        ("Add 1,200 and -2.5.", ADD, {"a": 1200, "b": -2.5}),
        ("Trains to Leeds from York", ROUTE, {"origin": "York", "destination": "Leeds"}),
        ("Show the uptime", spec("uptime", "Time since the start."), {}),
        ("Map of Lima", spec("map", "Draw a map.", {"place": {"$ref": "#/$defs/Place"}}), {"place": {"city": "Lima"}}),
        ("Size of a.txt", spec("size", "Sizes.", {"paths": {"type": "array", "items": STRING}}), {"paths": ["a.txt"]}),
    ],
)
async def test_arguments_follow_the_schema(small, goal, offered, arguments):
    assert [call.arguments for call in (await reply_to(small, goal, offered)).tool_calls] == [arguments]


async def test_a_value_that_the_goal_lacks_is_asked_for(small):
    reply = await reply_to(small, "Add 2 and something", ADD)
    assert not reply.tool_calls
    assert "no value for its 'b'" in reply.text


async def test_a_tool_that_is_not_read_only_is_neither_called_nor_listed(small):
    delete = spec("delete", "Delete a document.", {"path": STRING}, read_only=False)
    reply = await reply_to(small, "Delete notes", delete, COUNT)
    assert reply.text.splitlines() == [
        "No read-only tool matches this goal. I can use one of these:",
        "- files.count_lines: Count the lines in a text file.",
    ]


async def test_search_picks_the_tool(small):
    async def search(goal):
        return [WEATHER, COUNT]

    reply = await reply_to(small, "Do I need a coat in Oslo?", COUNT, WEATHER, search=search)
    assert [(call.name, call.arguments) for call in reply.tool_calls] == [("weather", {"city": "Oslo"})]
    assert reply.usage.output_tokens > 0


async def test_what_guided_mode_cannot_do_is_refused(small):
    with pytest.raises(ModelError, match="up to 2000 characters"):
        await reply_to(small, "lines " * 400, COUNT)
    with pytest.raises(ModelError, match="output_type"):
        await reply_to(small, "lines in x", COUNT, output_schema=INTEGER)


def test_an_agent_answers_with_the_call_and_its_result(small, tmp_path):
    @tool("Count the lines in a text file.", read_only=True)
    def count_lines(path: str) -> int:
        return len((tmp_path / path).read_text().splitlines())

    (tmp_path / "notes.txt").write_text("a\nb\nc\n")
    with RegnexeAgentBuilder().with_model(small).with_tool(count_lines).build() as agent:
        assert agent.invoke("How many lines are in notes.txt?").final_text == 'count_lines(path="notes.txt")\n3'
