"""The client that the conformance suite starts for each scenario: an agent that uses all that the server offers."""

import asyncio
import json
import os
import sys
import tempfile
import urllib.request

from regnexe_core import DirectCall, RegnexeAgentBuilder
from regnexe_core.testing import ScriptedModel
from regnexe_plugins.mcp import mcp_server

SCENARIO = os.environ["MCP_CONFORMANCE_SCENARIO"]
CONTEXT = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
URL = sys.argv[-1]
EXAMPLES = {"string": "text", "number": 2, "integer": 2, "boolean": True, "object": {}, "array": []}


def visit(url):
    """Stand in for the browser. The suite's authorization server signs everybody in without a page."""
    urllib.request.urlopen(url, timeout=30).close()


def oauth_options():
    if not SCENARIO.startswith("auth/"):
        return False
    client = {key: CONTEXT[key] for key in ("issuer", "client_id", "client_secret") if key in CONTEXT}
    if SCENARIO == "auth/client-credentials-basic":
        # A user is told the issuer with the credentials. This scenario gives it only in the server's metadata.
        metadata = URL.replace("/mcp", "/.well-known/oauth-protected-resource/mcp")
        with urllib.request.urlopen(metadata, timeout=30) as response:
            return client | {"grant": "client_credentials", "issuer": json.load(response)["authorization_servers"][0]}
    # The suite only compares this address with the client id that it gets. Nothing fetches it.
    return client | {"open_url": visit, "client_metadata_url": "https://conformance-test.local/client-metadata.json"}


def example_of(schema):
    return {name: EXAMPLES[schema["properties"][name].get("type", "string")] for name in schema.get("required", ())}


def calls_for(capabilities):
    if "toolCalls" in CONTEXT:
        return [(f"s.{each['name']}", each["arguments"]) for each in CONTEXT["toolCalls"]]
    if SCENARIO == "json-schema-2020-12-preservation":
        focal, echo = capabilities
        return [(echo.capability_id, {"schema": focal.written_parameters})]
    return [(each.capability_id, example_of(each.parameters)) for each in capabilities]


async def main():
    builder = RegnexeAgentBuilder().with_plugin(mcp_server("s", url=URL, oauth=oauth_options()))
    async with builder.with_model(ScriptedModel(["Done."] * 10)).build() as agent:
        await agent.aconnect()
        capabilities = agent.marketplace.capabilities()
        calls = calls_for(capabilities)
        # Every call is started before any question is answered, so that the suite sees that they stay apart.
        results = [await agent.ainvoke(DirectCall(*each)) for each in calls]
        for result in results:
            while questions := [each for each in result.pending if each.question]:
                answers = [each.respond(example_of(each.answer_schema)) for each in questions]
                result = await agent.aresume(answers, session_id=result.session_id)
            print(result.status, result.error or result.final_text)
        print(*agent.marketplace.problems, file=sys.stderr)


with tempfile.TemporaryDirectory() as home:
    os.environ["REGNEXE_HOME"] = home
    asyncio.run(main())
