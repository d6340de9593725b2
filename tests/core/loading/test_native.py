"""Folders with a plugin.yaml."""

import json

import pytest

from regnexe_core import PluginError, RegnexeAgentBuilder
from regnexe_core.loading.discovery import Discovery
from regnexe_core.loading.folders.native.plugin import load_native
from tests.support.agents import ids, run
from tests.support.command_line import CHECKOUT, regnexe, succeeded
from tests.support.model_server import call

EXAMPLE = CHECKOUT / "examples/notes"
PING = "from regnexe_core import tool\n@tool('Ping.')\ndef ping(): return 'pong'\n"
CLASSES = """
from regnexe_core import agent_skill, agent_subagent, agent_tool, plugin

@plugin(id="shop", name="From the class", description="Sells.")
class Shop:
    def __init__(self): self.stock = 3
    @agent_tool("Count.")
    def count(self): return self.stock

@plugin(id="other")
class Other:
    @agent_tool("Go.")
    def go(self): return "gone"

@agent_skill(id="guide", description="Guides.", allowed_tools=["ping"])
class Guide: ...

@agent_subagent(id="clerk", description="Files.")
class Clerk:
    @agent_tool("File.")
    def file(self): return "filed"
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    return RegnexeAgentBuilder().with_directory(folder)


def test_the_example_works_as_the_manual_prints_it():
    printed = succeeded(regnexe("call", "notes.top_words", '{"text": "to be or not to be"}', "-p", str(EXAMPLE)))
    assert json.loads(printed) == {"to": 2, "be": 2, "or": 1}


def test_the_examples_sub_agent_borrows_only_its_script():
    builder = RegnexeAgentBuilder().with_directory(EXAMPLE)
    assert ids(builder.build()) == {"notes.slug", "notes.top_words", "notes.tidy", "notes.counter"}
    script = [call("notes.counter", task="Go."), call("notes.slug", title="A"), call("notes.top_words", text="a a")]
    transcript = run(builder, [*script, "Twice.", call("notes.slug", title="My Notes!"), "Done."])
    assert transcript.results == ['{"a": 2}', "Twice.", "my-notes"]


def test_code_lands_under_the_manifests_id_unless_it_is_another_plugin(tmp_path):
    builder = write(tmp_path, {"plugin.yaml": "pluginId: shop", "a.py": PING, "my-classes.py": CLASSES})
    assert ids(builder.build()) == {"shop.count", "shop.ping", "shop.guide", "shop.clerk", "other.go"}
    script = [call("shop.count"), call("shop.clerk", task="Go."), call("shop.clerk.file"), "Filed.", "Done."]
    assert run(builder, script).results == ["3", "filed", "Filed."]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("plugin.yaml", "plugin_id: shop\nname: Shop\nversion: 1.10\ntags: [a, no]\n"),
        ("Plugin.YML", "\ufeff---\r\nPluginId: shop\r\n\r\nName:\xa0Shop\r\nversion: '1.10'\r\ntags: a, no\r\nname2:"),
    ],
)
def test_a_manifest_reads_the_same_however_it_is_saved(tmp_path, name, text):
    write(tmp_path, {name: text, "classes.py": CLASSES})
    shop = load_native(tmp_path, Discovery(), named=True).named[0]
    assert (shop.plugin_id, shop.name, shop.version, shop.tags) == ("shop", "Shop", "1.10", ("a", "no"))
    assert shop.description == "Sells."


@pytest.mark.parametrize("statement", ["from . import helpers", "import helpers"])
def test_two_plugins_each_have_their_own_helpers(tmp_path, statement):
    for name in ("one", "two"):
        main = f"{statement}\n{PING.replace(repr('pong'), 'helpers.WORD')}"
        write(tmp_path / name, {"plugin.yaml": "", "a.py": main, "helpers.py": f"WORD = {name!r}"})
    with write(tmp_path, {}).build() as agent:
        assert [agent.call(f"{name}.ping", {}) for name in ("one", "two")] == ["one", "two"]


def test_tests_tooling_and_scripts_are_not_imported(tmp_path):
    skipped = dict.fromkeys(["test_a.py", "setup.py", "conftest.py", "_draft.py", "tools/run.py"], "1/0")
    assert ids(write(tmp_path, {"plugin.yaml": "id: p", "a.py": PING, **skipped}).build()) == {"p.ping"}


def test_loose_python_files_keep_their_own_ids(tmp_path):
    assert ids(write(tmp_path, {"a.py": PING}).build()) == {"ping"}


@pytest.mark.parametrize("rule", [{"deny": ["shop"]}, {"deny": ["folder"]}, {"allow": ["other"]}])
def test_a_plugin_that_is_not_admitted_is_not_imported(tmp_path, rule):
    write(tmp_path / "folder", {"plugin.yaml": "plugin_id: shop", "a.py": "1/0"})
    assert load_native(tmp_path / "folder", Discovery(**rule), named=True).named == []


def described(text):
    return {"tools/t.sh": "", "tools/t.yaml": text}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"plugin.yaml": "name: a\ndescription: b: c"}, r"plugin.yaml:2 is not valid YAML.*in quotes"),
        ({"plugin.yaml": "tags:\n\t- a"}, r"plugin.yaml:2 .*not tabs"),
        ({"plugin.yaml": "```yaml\nname: a\n```"}, r"plugin.yaml:1 .*Remove the ```"),
        ({"plugin.yaml": "plugin_id: a\npluginId: b"}, r"plugin.yaml:2 repeats plugin_id"),
        ({"plugin.yaml": "- a"}, r"plugin.yaml:1 must hold"),
        ({"b.py": "\nraise SystemExit(1)"}, r"b.py:2: SystemExit"),
        ({"b.py": "\ndef ("}, r"b.py.*line 2"),
        ({"tools/t.yaml": "description: T."}, r"t.yaml:1 needs one script"),
        (described("timeout: 3"), r"t.yaml:1 has no description"),
        (described("description: T.\nrequire_approval: true"), r"t.yaml:2 .*'requires_approval'"),
        (described("description: T.\nrequires_approval: maybe"), r"t.yaml:2 .*true or false"),
        (described("description: T.\ntimeout: 0"), r"t.yaml:2 .*positive"),
        (described("description: T.\nparameters:\n  a: strng"), r"t.yaml:2 .*'strng'"),
        (described("description: T.\nparameters: {type: object, required: 3}"), r"t.yaml:2.* no valid JSON Schema"),
        (described("description: T.\nname: ping"), r"duplicate id 'bad.ping'"),
        ({"subagents/s/AGENT.md": "---\nname: s\ntools: pong\n---\nGo."}, r"(?s)AGENT.md:3.*'pong'"),
        ({"subagents/s/AGENT.md": "---\nmodel: big\n---\nGo."}, r"AGENT.md:2 .*vendor:model"),
        ({"skills/s/SKILL.md": "---\nallowed_tools: [pong]\n---\nGo."}, r"(?s)SKILL.md:2.*'pong'"),
        ({"subagents/s/AGENT.md": "---\noutput_type: {type: strng}\n---\nGo."}, r"AGENT.md.* no JSON Schema"),
        ({"subagents/s/AGENT.md": "---\nstrategy: plna\n---\nGo."}, r"AGENT.md.*Did you mean 'plan'"),
        ({"skills/ping/SKILL.md": "Go."}, r"duplicate id 'bad.ping'"),
        ({"skills/s/SKILL.md": "---\nmodel: a:b\n---\nGo."}, r"SKILL.md:2 has a model"),
    ],
)
def test_a_fault_raises_if_named_and_otherwise_leaves_the_whole_plugin_out(tmp_path, files, message):
    write(tmp_path / "good", {"plugin.yaml": "", "a.py": PING})
    with pytest.raises(PluginError, match=message) as raised:
        write(tmp_path / "bad", {"plugin.yaml": "", "a.py": PING, **files}).build()
    agent = write(tmp_path, {}).build()
    assert ids(agent) == {"good.ping"}
    [problem] = agent.marketplace.problems
    assert problem.reason.splitlines()[0] in str(raised.value)


@pytest.mark.parametrize("description", ["Audits.", "Use when: asked"], ids=["yaml", "not quite yaml"])
def test_a_sub_agents_file_takes_the_options_of_the_decorator(tmp_path, description):
    head = f"""description: {description}
aliases: [checker]
examples: Is this right?
strategy: {{max_rounds: 2}}
output_type:
  type: object
  properties:
    score: {{type: integer, minimum: 1}}
  required: [score]
  additionalProperties: false"""
    builder = write(tmp_path, {"plugin.yaml": "id: p", "subagents/auditor/AGENT.md": f"---\n{head}\n---\nAudit."})
    auditor = builder.build().marketplace.resolve("p.checker")
    assert (auditor.strategy, auditor.examples) == ("plan", ("Is this right?",))
    assert auditor.output_schema["properties"] == {"score": {"type": "integer", "minimum": 1}}
    assert auditor.output_schema["additionalProperties"] is False


def test_a_script_tool_has_aliases_and_examples(tmp_path):
    files = {"plugin.yaml": "id: p", **described("description: T.\naliases: old, older\nexamples: [Count sheep]")}
    found = write(tmp_path, files).build().marketplace.resolve("p.older")
    assert (found.capability_id, found.examples) == ("p.t", ("Count sheep",))
