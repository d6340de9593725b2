"""The two prompts: one asks for calls, and one for the answer. They are short, since a CPU reads 25 tokens a second."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

from regnexe_core.extend import Message, ToolSpec
from regnexe_plugins.local.grammars import CALLS_START
from regnexe_plugins.local.prompted.turns import Fact, Turn

NO_CALL = ToolSpec("general_chat", "Answer a general knowledge question, or chat.", {})
"""Is listed among the tools. A small model is good at picking from a list, and poor at declining all of it."""

_CHOOSE = """\
You are an expert in choosing functions. Make the function calls that the question needs. Copy the values of \
arguments exactly as they are written.

You have access to the following tools:
<tools>{tools}</tools>

Reply in this format only:
<tool_call>[{{"name": "func_name", "arguments": {{"argument": "value"}}}}]</tool_call>"""
_ANSWER = "You answer briefly and exactly."


class Prompts:
    """Writes the prompts of one request."""

    def __init__(self, instructions: str, turns: Sequence[Turn], tools: Sequence[ToolSpec]) -> None:
        self._instructions, self._turns, self._tools = instructions, turns, tools
        # A plugin's prefix costs tokens and confuses a small model, so it is kept only where names would collide.
        short = {tool.name: tool.name.rpartition("__")[2] for tool in tools}
        uses = Counter([*short.values(), NO_CALL.name])
        self._names = {name: each if uses[each] == 1 else name for name, each in short.items()}

    def name_of(self, tool_name: str) -> str:
        """Return the name by which the model knows a tool."""
        return self._names.get(tool_name, tool_name.rpartition("__")[2])

    def for_calls(self, facts: Sequence[Fact], hint: str = "") -> list[Message]:
        """Return a conversation that ends inside a list of calls."""
        listed = _json([self._described(tool) for tool in (*self._tools, NO_CALL)])
        system = _paragraphs(_CHOOSE.format(tools=listed), self._instructions)
        question = _paragraphs(self._turns[-1].goal, self._known(facts), hint)
        return [*self._conversation(system, question), Message.of("assistant", CALLS_START)]

    def for_answer(self) -> list[Message]:
        """Return a conversation without tools, in which the results stand as facts."""
        turn = self._turns[-1]
        # A failure that a later call made good would only mislead.
        mended = {fact.call.name for fact in turn.facts if not fact.result.is_error}
        facts = [
            fact
            for fact in turn.facts
            if not (fact.result.is_error and fact is not turn.facts[-1] and fact.call.name in mended)
        ]
        question = _paragraphs(self._known(facts), turn.goal, "Use the facts above, and state them." if facts else "")
        return self._conversation(self._instructions or _ANSWER, question)

    def _conversation(self, system: str, question: str) -> list[Message]:
        messages = [Message.of("system", system)]
        for turn in self._turns[:-1]:
            messages.append(Message.of("user", _paragraphs(self._known(turn.facts), turn.goal)))
            messages.append(Message.of("assistant", turn.answer or ""))
        return [*messages, Message.of("user", question)]

    def _described(self, tool: ToolSpec) -> dict[str, Any]:
        parameters = {"task": {"type": "string"}} if tool.takes_task else tool.parameters.get("properties", {})
        definitions = {"$defs": tool.parameters["$defs"]} if "$defs" in tool.parameters else {}
        return {
            "name": self.name_of(tool.name),
            "description": tool.description,
            "parameters": parameters | definitions,
        }

    def _known(self, facts: Sequence[Fact]) -> str:
        return "\n".join(["Facts:", *map(self._line, facts)]) if facts else ""

    def _line(self, fact: Fact) -> str:
        arguments = ", ".join(f"{name}={_json(value)}" for name, value in fact.call.arguments.items())
        outcome = "failed: " if fact.result.is_error else ""
        return f"- {self.name_of(fact.call.name).replace('_', ' ')} ({arguments}): {outcome}{fact.result.text}"


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
