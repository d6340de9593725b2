"""Fill a tool's arguments from a goal, one at a time. The model only ever picks from a list that the schema allows."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from regnexe_core.extend import ToolSpec
from regnexe_plugins.local.guided import spans

Json = dict[str, Any]
Choose = Callable[[str, Sequence[str]], str]
"""Given a prompt and the ways to continue it, the one that the model takes."""

_MAX_DEPTH = 4
_TOWARDS = {"in", "into", "to"}
_PREPOSITIONS = _TOWARDS | {"about", "at", "by", "for", "from", "of", "on", "under"}
_ORIGIN = re.compile(r"^(?:from|origin|source|src|start)(?:_|$)")
_DENIAL = re.compile(r"(?:\b(?:no|non|not|skip|without)|n't)\b([^,.;]*)", re.IGNORECASE)
_EXAMPLES = """\
# Request: Who is Ada Lovelace?
find_person(name="Ada Lovelace")

# Request: what does green tea cost these days
get_price(item="green tea")

# Request: Move 3 boxes from Lyon to Porto.
move(count=3, origin="Lyon", destination="Porto")

# Request: How big is the picture img/cat-2.png?
get_size(file="img/cat-2.png")

# Request: Solve x + 2 = 7 for me
solve(equation="x + 2 = 7")

# Request: What is 8 PM UTC in PST?
shift_zone(hour=8, old="UTC", new="PST")

# Request: How many feet are there in 12 metres?
change_unit(value=12, from_unit="metres", to_unit="feet")

# Request: Find me some books about ancient history.
find_books(subject="ancient history", author=None)

# Request: List the songs by Nina Simone, without covers
list_songs(artist="Nina Simone", covers=False, album=None)

# Request: How do I prepare rice?
find_recipe(query="rice")

"""


class MissingArgument(Exception):
    """The goal holds no value for a required parameter, which is the message."""


def fill_arguments(goal: str, tool: ToolSpec, choose: Choose) -> Json:
    """Return the arguments for a tool, each of which the model picks from the goal's own words."""
    return _Call(goal, tool, choose).fill(tool.parameters)


class _Call:
    """A call that is being written, as Python: the form that a small model continues best."""

    def __init__(self, goal: str, tool: ToolSpec, choose: Choose) -> None:
        self._goal, self._tool, self._choose = goal, tool, choose
        self._prompt = f"{_EXAMPLES}# Request: {' '.join(goal.split())}\n{tool.name.rpartition('__')[2]}("
        self._used: list[spans.Span] = []

    def fill(self, schema: Json, depth: int = 0) -> Json:
        required = schema.get("required", [])
        arguments = {}
        # The required ones come first, so that an optional one cannot take their words.
        for name, field in sorted(schema.get("properties", {}).items(), key=lambda item: item[0] not in required):
            kinds = self._kinds(field)
            value = self._value(name, kinds, name in required, depth)
            if value is not None or (name in required and {"type": "null"} in kinds):
                arguments[name] = value
            elif name in required:
                raise MissingArgument(name)
        return arguments

    def _kinds(self, schema: Json) -> list[Json]:
        """The plain schemas behind references and unions."""
        if "$ref" in schema:
            return self._kinds(self._tool.parameters.get("$defs", {}).get(schema["$ref"].rpartition("/")[2], {}))
        if union := schema.get("anyOf") or schema.get("oneOf"):
            return [kind for member in union for kind in self._kinds(member)]
        if isinstance(schema.get("type"), list):
            return [{**schema, "type": name} if name != "null" else {"type": name} for name in schema["type"]]
        return [schema]

    def _value(self, name: str, kinds: list[Json], required: bool, depth: int) -> Any:
        first = kinds[0]
        if required and depth < _MAX_DEPTH and first.get("type") == "object":
            return self.fill(first, depth + 1)
        if required and depth < _MAX_DEPTH and first.get("type") == "array":
            item = self._value(name, self._kinds(first.get("items", {})), required, depth + 1)
            return None if item is None else [item]
        options = [option for kind in kinds for option in self._options(name, kind, required)]
        if options and not required and all(isinstance(value, str) and span for value, span in options):
            options.append((None, None))
        return self._pick(name, options) if options else None

    def _pick(self, name: str, options: list[tuple[Any, spans.Span | None]]) -> Any:
        written = {f"={_literal(value)}": (value, span) for value, span in reversed(options)}
        choice = self._choose(self._prompt + name, list(written)) if len(written) > 1 else next(iter(written))
        value, span = written[choice]
        self._prompt += f"{name}{choice}, "
        if span:
            self._used.append(span)
        return value

    def _options(self, name: str, kind: Json, required: bool) -> list[tuple[Any, spans.Span | None]]:
        """The values on offer, each with the words that it uses up. An optional one needs a cue in the goal."""
        if "enum" in kind or "const" in kind:
            members = kind.get("enum", [kind.get("const")])
            named = [member for member in members if self._mentions(str(member))]
            return [(member, None) for member in named or (members if required else [])]
        match kind.get("type", "string"):
            case "boolean" if required or self._mentions(name):
                # The model answers True to any mention, so a denial is not left to it.
                denied = spans.stems(name) & spans.stems(" ".join(_DENIAL.findall(self._goal)))
                return [(False, None)] if denied else [(True, None), (False, None)]
            case "integer":
                return [
                    (int(span.text), span) for span in self._free(spans.numbers(self._goal)) if "." not in span.text
                ]
            case "number":
                found = self._free(spans.numbers(self._goal))
                return [(float(span.text) if "." in span.text else int(span.text), span) for span in found]
            case "string":
                return [(span.text, span) for span in self._texts(name, required)]
        return []

    def _texts(self, name: str, required: bool) -> list[spans.Span]:
        if quoted := self._free(spans.quotations(self._goal)):
            return quoted
        # Words that describe the tool say which tool is meant, not what to give it.
        own = spans.stems(f"{self._tool.name} {self._tool.description} {name}")
        phrases = self._free(list(spans.phrases(self._goal)))
        others = [span for span in phrases if spans.stem(span.text.split()[0]) not in own]
        if _ORIGIN.search(name):  # The model swaps two values of one type, where a preposition tells them apart.
            others = [span for span in others if not self._follows(_TOWARDS, span)] or others
        if required:
            return others or phrases
        return [span for span in others if self._mentions(name) or self._follows(_PREPOSITIONS, span)]

    def _follows(self, words: set[str], span: spans.Span) -> bool:
        return not words.isdisjoint(self._goal[: span.start].lower().split()[-1:])

    def _free(self, candidates: list[spans.Span]) -> list[spans.Span]:
        return [span for span in candidates if not any(map(span.overlaps, self._used))]

    def _mentions(self, text: str) -> bool:
        return bool(spans.stems(text) & spans.stems(self._goal))


def _literal(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)
