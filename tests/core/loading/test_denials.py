"""`disallowedTools` and `disallowed-tools`, and Claude Code's names for the tools of MCP servers."""

import pytest

from regnexe_core import DirectCall, PluginDescriptor, PluginError, Tool
from regnexe_core.testing import ScriptedModel, call
from tests.support.agents import with_plugins

EVERYTHING = {"my_db__query", "my_db__drop", "shell__execute_command", "helper", "coach"}


class Server:
    tools = tuple(Tool(name=name, description=name, handler=lambda: "ran") for name in ("query", "drop"))

    async def list_tools(self):
        return self.tools


@pytest.fixture
def builder(tmp_path):
    def builder(file, head):
        (tmp_path / "kit" / file).parent.mkdir(parents=True)
        (tmp_path / "kit" / file).write_text(f"---\ndescription: Works.\n{head}\n---\nWork.")
        shell = (
            PluginDescriptor.builder()
            .plugin_id("shell")
            .tool(Tool(name="execute_command", description="", handler=str))
        )
        plugins = with_plugins(
            PluginDescriptor.builder().plugin_id("my_db").tool_source(Server()).build(), shell.build()
        )
        return plugins.with_subagent("helper", {}).with_skill("coach", {}).with_directory(tmp_path / "kit")

    return builder


def offered_to_child(builder):
    model = ScriptedModel([call("kit.a", task="Go."), "Done.", "Done."])
    with builder.with_model(model).build() as agent:
        agent.invoke("Go.")
        return {each.name for each in model.requests[1].tools}, agent.marketplace.problems


@pytest.mark.parametrize(
    ("file", "key"), [("agents/a.md", "disallowedTools"), ("skills/a/SKILL.md", "context: fork\ndisallowed-tools")]
)
@pytest.mark.parametrize(
    ("denial", "barred"),
    [
        ("mcp__plugin_kit_my_db__drop", {"my_db__drop"}),
        ("mcp__plugin_other_kit_my_db__drop", {"my_db__drop"}),
        ("mcp__plugin_kit_my_db", {"my_db__drop", "my_db__query"}),
        ("[mcp__my_db__*]", {"my_db__drop", "my_db__query"}),
        ("mcp__*", {"my_db__drop", "my_db__query"}),
        ("Bash(rm *), NotebookEdit my_db.drop", {"shell__execute_command", "my_db__drop"}),
        ("bash", {"shell__execute_command"}),
        ("Agent", {"helper"}),
        ("Task(helper), Skill(coach)", {"helper", "coach"}),
    ],
)
def test_a_denial_bars_what_it_names_and_no_more(builder, file, key, denial, barred):
    assert offered_to_child(builder(file, f"{key}: {denial}")) == (EVERYTHING - barred, [])


def test_a_plugins_name_for_a_servers_tool_grants_that_tool(builder):
    assert offered_to_child(builder("agents/a.md", "tools: mcp__plugin_kit_my_db__query")) == ({"my_db__query"}, [])


@pytest.mark.parametrize("denial", ["WebFetch", "[{drop: yes}]"])
def test_a_denial_that_is_not_understood_is_a_problem_and_leaves_only_known_tools(builder, denial):
    offered, [problem] = offered_to_child(builder("agents/a.md", f"disallowedTools: {denial}"))
    assert offered == {"shell__execute_command"}
    assert "cannot be understood" in problem.reason


@pytest.mark.parametrize(
    ("head", "advice"),
    [
        ("disalowedTools: Bash", "Did you mean 'disallowedtools'"),
        ("disableModelInvocation: true", "Did you mean 'disable-model-invocation'"),
        ("requires_approval: true", "with_interrupt_on"),
    ],
)
def test_a_safeguard_that_would_have_no_effect_is_a_problem(builder, head, advice):
    [problem] = builder("skills/a/SKILL.md", head).build().marketplace.problems
    assert advice in problem.reason


@pytest.mark.parametrize(("value", "invocable"), [("False", True), ("no", True), ("ture", False), ("[true]", False)])
def test_only_a_clear_no_lets_a_model_start_a_skill(builder, value, invocable):
    agent = builder("skills/a/SKILL.md", f"disable-model-invocation: {value}").build()
    assert agent.marketplace.resolve("kit.a").model_invocable is invocable


def test_an_alias_says_what_a_denial_means(builder):
    made = builder("agents/a.md", "disallowedTools: WebFetch, WebSearch")
    made.with_aliases(tools={"WebFetch": "my_db.query", "WebSearch": []})
    assert offered_to_child(made) == (EVERYTHING - {"my_db__query"}, [])


@pytest.mark.parametrize("by_a_person", [False, True])
def test_an_inline_skill_bars_tools_for_the_rest_of_its_goal(builder, by_a_person):
    model = ScriptedModel([*([] if by_a_person else [call("kit.a", task="")]), call("my_db.drop"), "Done.", "Again."])
    with builder("skills/a/SKILL.md", "disallowed-tools: mcp__my_db__drop").with_model(model).build() as agent:
        session = agent.create_session("default", "ann", "s")
        session.invoke(DirectCall("kit.a", {"task": ""}) if by_a_person else "Go.")
        session.invoke("Next.")
    assert "'ran'" not in str(model.requests[-1].messages)
    assert ["my_db__drop" in {tool.name for tool in each.tools} for each in model.requests[-3:]] == [False, False, True]


def test_in_our_own_format_a_denied_id_must_exist(builder, tmp_path):
    made = builder("subagents/a/AGENT.md", "tools: '*'\ndisallowed_tools: shell.execute_comand")
    (tmp_path / "kit/plugin.yaml").touch()
    with pytest.raises(PluginError, match=r"disallows 'shell\.execute_comand'"):
        made.build()
    agent = tmp_path / "kit/subagents/a/AGENT.md"
    agent.write_text(agent.read_text().replace("comand", "command"))
    assert offered_to_child(made) == (EVERYTHING - {"shell__execute_command"}, [])


@pytest.mark.parametrize(
    "head",
    ["disallowed-tools: Bash\ndisallowed-tools: Read", "disable-model-invocation: yes\nDisable_Model_Invocation: no"],
)
def test_a_file_that_sets_a_restriction_twice_is_not_loaded(builder, head):
    marketplace = builder("skills/a/SKILL.md", head).build().marketplace
    assert "more than once" in marketplace.problems[0].reason
    assert "kit.a" not in [each.capability_id for each in marketplace.capabilities()]
