"""`regnexe list`"""

from collections.abc import Sequence

from regnexe_core import CapabilityDescriptor, CapabilityType
from regnexe_core.agent.console_listener import one_line
from regnexe_core.cli import output
from regnexe_core.cli.options import Options

KINDS = {CapabilityType.MCP_TOOL: "tool", CapabilityType.SKILL: "skill", CapabilityType.SUB_AGENT: "sub-agent"}


def list_capabilities(options: Options) -> None:
    """List the tools, skills and sub-agents that an agent would have."""
    with options.builder().build() as agent:
        agent.connect()
        capabilities = agent.marketplace.capabilities()
    if options.json:
        output.json_result([capability.to_json() for capability in capabilities])
    elif capabilities:
        output.result(table(capabilities))
    else:
        output.note("There are no capabilities. Install a plugin package, or name a file with -p FILE.py.")


def table(capabilities: Sequence[CapabilityDescriptor]) -> str:
    """One line for each capability: its id, its kind and the start of its description."""
    width = max(len(capability.capability_id) for capability in capabilities)
    return "\n".join(
        f"{each.capability_id:{width}}  {KINDS[each.type]:9}  {one_line(each.description, 100)}".rstrip()
        for each in capabilities
    )
