"""To a user without the role, a capability does not exist."""

import pytest

from regnexe_core import (
    ChildRun,
    ChildRuns,
    DirectCall,
    PluginError,
    RegnexeError,
    Tool,
    ToolError,
    agent_skill,
    agent_subagent,
    agent_tool,
    plugin,
)
from regnexe_core.testing import call
from tests.support.agents import by_task, everything_in, playing, with_plugins
from tests.support.crashes import open_store

ROLES = {"hana": ["hr"], "ann": ["support"]}
SALARY = call("payroll.salary", name="Bob")


@plugin("payroll", instructions="Wages are confidential.")
class Payroll:
    @agent_tool("Look up the wages of an employee.", read_only=True)
    def salary(self, name: str):
        return "9000"

    @agent_tool("Raise wages.", requires_approval=True)
    def give_raise(self):
        return "raised"


@plugin("desk")
class Desk:
    @agent_tool("Hand work on.")
    def hand_on(self, tools: list[str] | None = None):
        return ChildRuns([ChildRun("Peek", tools=tools)])

    @agent_skill(id="named", description="Help.", system_prompt="Help.", allowed_tools=["payroll.salary"])
    class Named: ...

    @agent_subagent(id="greedy", description="Help.", system_prompt="Help.", allowed_tools=["*"])
    class Greedy:
        @agent_tool("Open the safe.")
        def safe(self):
            return "gold"


def office(roles=ROLES, **rules):
    return with_plugins(Payroll, Desk).with_roles(roles).with_access({"payroll.*": ["hr", "board"], **rules})


@pytest.mark.parametrize("fillers", [0, 60], ids=["all offered", "searched"])
def test_the_offer_the_guides_and_search_hold_nothing_hidden(fillers):
    many = [Tool(name=f"tool{n}", description="Filler.", handler=print) for n in range(fillers)]
    search = call("regnexe.search_capabilities", queries=["employee"])
    script = by_task(Find=[search, call("payroll.salry")])
    agent, model = playing(office().with_tool(*many).with_pinned("payroll.salary"), script)
    for user, knows in (("ann", False), ("nobody", False), ("hana", True)):
        model.requests.clear()
        agent.invoke("Find an employee", user_id=user)
        shown = "\n".join(map(everything_in, model.requests)).replace("payroll__salry", "")
        assert [word in shown for word in ("payroll__salary", "confidential", "wages")] == [knows] * 3


@pytest.mark.parametrize(
    "first",
    [SALARY, call("desk.named", task="Peek"), call("desk.greedy", task="Peek"), call("desk.hand_on")],
    ids=["root", "borrowed", "glob", "temporary child"],
)
def test_a_hidden_tool_cannot_be_called_at_any_depth(first):
    agent, model = playing(office(), by_task(Go=first, Peek=SALARY))
    assert "Unknown tool 'payroll__salary'" in agent.invoke("Go", user_id="ann").final_text
    assert not any("wages" in everything_in(each).lower() for each in model.requests)
    assert agent.invoke("Go", user_id="hana").final_text == "9000"


def test_a_hidden_capability_gives_the_errors_of_one_that_is_not_installed():
    def errors(agent):
        for attempt in (
            lambda: agent.call("payroll.salary", {"name": "Bob"}, user_id="ann"),
            lambda: agent.call("payroll.salry", user_id="ann"),
            lambda: agent.invoke(DirectCall("payroll.salary", {"name": "Bob"}), user_id="ann"),
        ):
            with pytest.raises((ToolError, PluginError)) as caught:
                attempt()
            yield caught.type is ToolError, str(caught.value)

    hidden = with_plugins(Payroll).with_roles(ROLES).with_access({"payroll.*": ["hr"]}).build()
    assert list(errors(hidden)) == list(errors(with_plugins().build()))
    assert hidden.call("payroll.salary", {"name": "Bob"}, user_id="hana") == "9000"


def test_a_users_view_lists_and_finds_only_what_they_may_use():
    agent = office(**{"payroll.salary": ["support"]}).build()
    view = agent.marketplace_for("ann")
    assert [each.capability_id for each in view.search("wages")] == ["payroll.salary"]
    assert view.find("payroll.give_raise") is None
    assert [each.plugin_id for each in agent.marketplace_for("nobody").plugins()] == ["desk"]


def test_a_private_tool_can_be_kept_for_a_role():
    script = by_task(Go=call("desk.greedy", task="Open"), Open=call("desk.greedy.safe"))
    agent, _ = playing(office(**{"desk.greedy.safe": ["hr"]}), script)
    assert "Unknown tool" in agent.invoke("Go", user_id="ann").final_text
    assert agent.invoke("Go", user_id="hana").final_text == "gold"


def test_load_problems_do_not_name_a_hidden_plugin(tmp_path):
    for name in ("payroll_extras", "weather"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "plugin.yaml").write_text("id: [")
    agent = office().with_directory(tmp_path).build()
    assert ["payroll" in str(each) for each in agent.marketplace_for("hana").problems] == [True, False]
    assert ["payroll" in str(each) for each in agent.marketplace_for("ann").problems] == [False]


async def async_roles(user):
    return ROLES[user]


@pytest.mark.parametrize("roles", [ROLES.__getitem__, async_roles])
def test_roles_may_be_a_function_and_one_that_fails_denies(roles, caplog):
    agent, _ = playing(office(roles), by_task(Go=SALARY))
    assert agent.invoke("Go", user_id="hana").final_text == "9000"
    assert "Unknown tool" in agent.invoke("Go", user_id="stranger").final_text
    assert "'stranger' could not be looked up" in caplog.text


def test_a_role_that_is_taken_away_stops_a_call_that_was_waiting():
    roles = {"hana": ["hr"]}
    agent, _ = playing(office(roles.get), by_task(Go=call("payroll.give_raise")))
    [approval] = agent.invoke("Go", user_id="hana", session_id="s").pending
    roles.clear()
    assert "Unknown tool" in agent.resume(approval.approve(), user_id="hana", session_id="s").final_text


def test_the_rules_of_a_goal_hold_in_a_process_that_has_none():
    store = open_store("memory")
    first, _ = playing(
        office().with_store(store).with_interrupt_on({"desk.named": True}), [call("desk.named", task="Peek")]
    )
    [approval] = first.invoke("Go", user_id="ann", session_id="s").pending
    second, _ = playing(with_plugins(Payroll, Desk).with_store(store), by_task(Peek=SALARY))
    assert "Unknown tool" in second.resume(approval.approve(), user_id="ann", session_id="s").final_text


@pytest.mark.parametrize(
    ("set_up", "words"),
    [
        (lambda it: it.with_access({"payrol.*": ["hr"]}), "access rule 'payrol.*' matches no capability"),
        (lambda it: it.with_approvers({"payroll.give_rise": ["hr"]}), "Did you mean 'payroll.give_raise'"),
        (lambda it: it.with_access({"payroll.*": "hr"}), "Give a list of roles"),
        (lambda it: it.with_roles({"ann": "hr"}), "Give a list of roles"),
        (lambda it: it.with_roles(["hr"]), "takes a dict"),
    ],
)
def test_a_wrong_rule_is_a_mistake_at_load(set_up, words):
    with pytest.raises(RegnexeError) as caught:
        set_up(with_plugins(Payroll)).build()
    assert words in str(caught.value)


def test_roles_and_rules_can_come_from_the_settings_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "regnexe.toml").write_text(
        '[roles]\nhana.lee = ["hr"]\n[access]\npayroll.salary = ["hr"]\n[approvers]\n"payroll.*" = ["board"]\n'
    )
    agent = with_plugins(Payroll).build()
    view = agent.marketplace_for("hana.lee")
    assert view.gate(view.resolve("payroll.salary")).approvers == ("board",)
    assert agent.marketplace_for("ann").find("payroll.salary") is None
