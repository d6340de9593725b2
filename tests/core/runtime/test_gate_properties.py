"""Random plugins, rules, nesting and live changes, against a model that calls whatever exists anywhere."""

import random
from contextlib import suppress
from fnmatch import fnmatchcase

import pytest

from regnexe_core import PluginDescriptor, PluginError, RegnexeAgentBuilder, Tool
from regnexe_core.testing import ScriptedModel, call

PLUGINS, NAMES = ("pa", "pb", "pc"), ("one", "two", "six")
PUBLIC = [f"{plugin}.{name}" for plugin in PLUGINS for name in NAMES]
AGENTS = [f"{plugin}.agent" for plugin in PLUGINS]
PRIVATE = [f"{agent}.secret" for agent in AGENTS]
GLOBS = ["*", "*.one", "*.secret", "p?.t*", "ops.*", *(f"{plugin}.*" for plugin in PLUGINS)]
ANYTHING = [*PUBLIC, *(f"{id}_new" for id in PUBLIC), *AGENTS, *PRIVATE, "ops.deploy"]


class World:
    """One random set-up, with its own simple account of which calls must wait and who may make them."""

    def __init__(self, seed, skills):
        self.random, self.faults, self.approved, self.runs = random.Random(seed), [], set(), 0
        self.askers = {}
        """By the ticket of each call, the system prompt of the run that asked for it."""
        patterns = [*PUBLIC, *PRIVATE, *GLOBS[1:4], *GLOBS[5:]]
        self.gates = dict.fromkeys(self.random.sample(patterns, self.random.randint(0, 4)), True)
        self.hidden = self.random.sample(patterns, self.random.randint(0, 2))
        builder = RegnexeAgentBuilder().with_plugin(*(self.plugin(id, first=True) for id in PLUGINS))
        builder.with_directory(skills).with_interrupt_on(self.gates).with_limits(max_steps=25)
        builder.with_access({pattern: ["admin"] for pattern in self.hidden}).with_roles({"ann": ["staff"]})
        self.agent = builder.with_model(ScriptedModel(self.reply)).build()

    def plugin(self, id, first=False):
        """Return a version of a plugin. A later one may rename a tool, with or without an alias."""
        builder = PluginDescriptor.builder().plugin_id(id).version("1" if first else self.random.choice("12"))
        for name in NAMES:
            is_renamed = not first and self.random.random() < 0.3
            aliases = [name] if is_renamed and self.random.random() < 0.7 else []
            known_as = [f"{id}.{name}_new" if is_renamed else f"{id}.{name}"]
            # An exact rule is meant for the tool, whatever it is called now.
            exact = [f"{id}.{name}"] if f"{id}.{name}" in (*self.gates, *self.hidden) else []
            builder.tool(self.tool(known_as + [f"{id}.{each}" for each in aliases], exact, aliases=aliases))
        borrowed = self.random.sample(GLOBS, 2)
        own = self.tool([f"{id}.agent.secret"], [], owner=f"{id}.agent")
        config = {"name": "agent", "description": "Work.", "system_prompt": f"{id}.agent", "tools": [*borrowed, own]}
        return builder.sub_agent_config(config).build()

    def tool(self, ids, former_ids, owner=None, **options):
        own_gate = self.random.choice([False, False, True, lambda arguments: 1 / 0])

        def run(ticket):
            self.runs += 1
            is_gated = own_gate or _matches(ids, self.gates) or any(each in self.gates for each in former_ids)
            if is_gated and ticket not in self.approved:
                self.faults.append(f"{ids} ran undecided")
            if _matches(ids, self.hidden) or any(each in self.hidden for each in former_ids):
                self.faults.append(f"{ids} ran for a user without its role")
            if owner and self.askers[ticket] != owner:
                self.faults.append(f"{ids} was reached by {self.askers[ticket]!r}")

        schema = {"type": "object", "properties": {"ticket": {"type": "integer"}}, "required": ["ticket"]}
        name = ids[0].rpartition(".")[2]
        return Tool(name=name, description="Do.", parameters=schema, handler=run, requires_approval=own_gate, **options)

    def reply(self, request):
        if any("FOR PEOPLE" in message.text for message in request.messages):
            self.faults.append("a model reached the skill that only a person may start")
        self.change_something()
        if sum(message.role == "tool" for message in request.messages) >= 2:
            return "Done."
        asker = request.messages[0].text if request.messages[0].role == "system" else ""
        offered = [each.name.replace("__", ".") for each in request.tools]
        calls = []
        for id in self.random.sample([*ANYTHING, *offered, *offered], 5):
            self.askers[ticket := len(self.askers)] = asker
            calls.append(call(id, task="Work.") if id.endswith(("agent", "deploy")) else call(id, ticket=ticket))
        return calls

    def change_something(self):
        marketplace, id, kind = self.agent.marketplace, self.random.choice(PLUGINS), self.random.randrange(12)
        with suppress(PluginError):
            if kind < 3:
                marketplace.replace(self.plugin(id))
            elif kind == 3:
                marketplace.uninstall(id)
            elif kind < 7:
                marketplace.install(self.plugin(id))
            elif kind < 9:
                self.random.choice([marketplace.disable, marketplace.enable])(self.random.choice([id, *PUBLIC]))

    async def play(self):
        session = self.agent.create_session(user_id="ann")
        result = await session.ainvoke("Go.")
        while result.status == "interrupted":
            approval = self.random.choice(result.pending)
            self.change_something()
            if self.random.random() < 0.7:
                self.approved.add(approval.arguments.get("ticket"))
                with suppress(PluginError):  # Its plugin is gone, so it can only be rejected.
                    result = await session.aresume(approval.approve())
                    continue
            self.approved.discard(approval.arguments.get("ticket"))
            result = await session.aresume(approval.reject())


def _matches(ids, patterns):
    return any(fnmatchcase(id, pattern) for id in ids for pattern in patterns)


@pytest.fixture(scope="module")
def skills(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ops")
    (folder / "skills/deploy").mkdir(parents=True)
    (folder / "plugin.yaml").write_text("id: ops\n")
    (folder / "skills/deploy/SKILL.md").write_text(
        "---\ndescription: Deploy.\ndisable-model-invocation: true\n---\nFOR PEOPLE"
    )
    return folder


async def test_no_gated_tool_runs_undecided_and_no_model_reaches_what_is_not_its_own(skills):
    runs = approvals = private_runs = 0
    for seed in range(50):
        world = World(seed, skills)
        async with world.agent:
            await world.play()
        assert world.faults == [], f"seed {seed}"
        runs, approvals = runs + world.runs, approvals + len(world.approved)
        private_runs += sum(bool(asker) for asker in world.askers.values())
    assert min(runs, approvals, private_runs) > 50  # The random worlds do reach gates and sub-agents.
