"""Score guided mode: python benchmarks/guided.py [--model REPOSITORY] [--goals FILE] [--search words|semantic]"""

import argparse
import json
import time
from pathlib import Path

from regnexe_core import ModelProvider, RegnexeAgentBuilder, Tool
from regnexe_core.extend import Model, ModelRequest

GOALS = Path(__file__).resolve().parents[2] / "shared" / "local-model" / "goals.json"


class GivenTheTool(Model):
    """Stands in for a perfect search."""

    def __init__(self, model):
        self.model, self.tool = model, None

    async def complete(self, request):
        async def search(goal):
            return [tool for tool in request.tools if tool.name == self.tool]

        return await self.model.complete(ModelRequest(request.messages, request.tools, search=search))


def recording_tool(entry, calls):
    def handler(**arguments):
        calls.append((entry["name"], arguments))
        return "done"

    properties = {name: {"type": kind} for name, kind in entry["parameters"].items()}
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return Tool(
        name=entry["name"], description=entry["description"], parameters=parameters, handler=handler, read_only=True
    )


def comparable(arguments):
    """The labels write expressions without spaces."""
    return {name: value.replace(" ", "") if isinstance(value, str) else value for name, value in arguments.items()}


def score(title, cases, call_for):
    tools = both = 0
    started = time.perf_counter()
    for case in cases:
        name, arguments = call_for(case)
        right = name == case["tool"] and comparable(arguments) == comparable(case["arguments"])
        tools += name == case["tool"]
        both += right
        if not right:
            print(f"  missed {case['goal']!r}: {name} {arguments}")
    seconds = (time.perf_counter() - started) / len(cases)
    print(f"{title}: tool {tools}/{len(cases)}, tool and arguments {both}/{len(cases)}, {seconds:.2f} s a goal")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--goals", type=Path, default=GOALS)
    parser.add_argument("--search", choices=["words", "semantic"], default="semantic")
    options = parser.parse_args()
    data = json.loads(options.goals.read_bytes())
    calls = []
    tools = [recording_tool(entry, calls) for entry in data["tools"]]
    model = ModelProvider().resolve("local", options.model, guided=True)
    oracle = GivenTheTool(model)
    builder = RegnexeAgentBuilder().with_model(model).with_tool(*tools).with_search(options.search)

    def first_call(agent, goal):
        calls.clear()
        agent.invoke(goal).raise_for_status()
        return calls[0] if calls else (None, {})

    with builder.build() as agent, RegnexeAgentBuilder().with_model(oracle).with_tool(*tools).build() as told:

        def given_the_tool(case):
            oracle.tool = case["tool"]
            return first_call(told, case["goal"])

        given_the_tool(data["goals"][0])  # Loads the weights, outside the timing.
        score("Given the right tool", data["goals"], given_the_tool)
        score(f"Search by {options.search}", data["goals"], lambda case: first_call(agent, case["goal"]))
        declined = sum(first_call(agent, goal)[0] is None for goal in data["out_of_scope"])
        print(f"Out of scope: no call for {declined}/{len(data['out_of_scope'])}")


if __name__ == "__main__":
    main()
