"""Short ways to build and run an agent on a scripted model."""

from contextlib import contextmanager
from dataclasses import dataclass

from regnexe_core import RegnexeAgentBuilder
from regnexe_core.testing import ScriptedModel
from tests.support.model_server import ModelServer


def with_plugins(*plugins):
    return RegnexeAgentBuilder().with_plugin(*plugins)


def with_tools(*tools):
    return RegnexeAgentBuilder().with_tool(*tools)


def playing(builder, script):
    """Return the built agent, and the model in this process that plays the script."""
    model = ScriptedModel(script)
    return builder.with_model(model).build(), model


def by_task(**replies):
    """Return a script in which each task, by its first word, makes the given calls and answers with their results."""

    def reply(request):
        last = request.messages[-1]
        return " | ".join(part.text for part in last.parts) if last.role == "tool" else replies[last.text.split()[0]]

    return reply


def everything_in(request):
    """Return all that a request shows to a model, as one text."""
    return "\n".join([*(each.text for each in request.messages), *(repr(each) for each in request.tools)])


def ids(agent):
    return {capability.capability_id for capability in agent.marketplace.capabilities()}


@contextmanager
def scripted(builder, script):
    """The built agent and the server that plays its model."""
    with ModelServer(script) as server, builder.with_model(server.model()).build() as agent:
        yield agent, server


@dataclass
class Transcript:
    result: object
    requests: list
    events: list

    def of(self, event_type):
        return [event for event in self.events if event.type == event_type]

    @property
    def results(self):
        """The text of each tool result that was not an error, at any depth."""
        return [event.data["text"] for event in self.of("tool_result") if not event.data["is_error"]]

    @property
    def errors(self):
        return [event.data["text"] for event in self.of("tool_result") if event.data["is_error"]]


def run(builder, script, goal="Go.", **options):
    """Run one goal and return all that happened."""
    events = []
    with scripted(builder.with_event_listener(events.append), script) as (agent, server):
        return Transcript(agent.invoke(goal, **options), server.requests, events)
