"""`${CLAUDE_PLUGIN_DATA}` in the settings of a plugin's MCP server."""

import json
import sys
from pathlib import Path

from regnexe_core import RegnexeAgentBuilder

SERVER = Path(__file__).with_name("sample_server.py")


def test_a_plugins_server_and_its_commands_share_one_data_folder(tmp_path):
    kit = tmp_path / "kit"
    (kit / "commands").mkdir(parents=True)
    (kit / "commands/where.md").write_text("${CLAUDE_PLUGIN_DATA}")
    entry = {"command": sys.executable, "args": [str(SERVER)], "env": {"NOTES": "${CLAUDE_PLUGIN_DATA}/notes"}}
    (kit / ".mcp.json").write_text(json.dumps({"mcpServers": {"s": entry}}))
    with RegnexeAgentBuilder().with_directory(kit).with_directory(kit / ".mcp.json").build() as agent:
        folder = agent.marketplace.resolve("kit.where").system_prompt
        assert Path(folder).is_dir()
        assert agent.call("s.variable", {"name": "CLAUDE_PLUGIN_DATA"}) == folder
        assert agent.call("s.variable", {"name": "NOTES"}) == f"{folder}/notes"
