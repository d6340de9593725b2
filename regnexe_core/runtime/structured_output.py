"""Answers that must fit an `output_type`."""

import json
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from regnexe_core.errors import RegnexeError
from regnexe_core.models.messages import Json
from regnexe_core.plugins.schema.arguments import validation_faults
from regnexe_core.plugins.schema.json_schema import schema_checker, schema_of

_FENCED = re.compile(r"^```\w*\s*\n(.*)\n\s*```", re.DOTALL | re.MULTILINE)


class BadOutput(Exception):
    pass


@dataclass(frozen=True)
class Output:
    """The journal keeps only the schema, so a process that does not know the type gets checked JSON."""

    schema: Json
    adapter: TypeAdapter[Any] | None = None

    def parse(self, answer: str) -> Any:
        text = _bare(answer)
        if self.schema.get("type") == "string" and not text.startswith('"'):
            text = json.dumps(text)
        try:
            if self.adapter:
                return self.adapter.validate_json(text)
            value = json.loads(text)
        except ValidationError as error:
            raise BadOutput("; ".join(validation_faults(error))) from None
        except (ValueError, RecursionError) as error:
            raise BadOutput(f"it is not JSON ({error})") from None
        if faults := schema_checker(self.schema)(value):
            raise BadOutput("; ".join(faults))
        return value


def _bare(answer: str) -> str:
    """Without the thinking and the code fence that models put around JSON."""
    text = answer.strip()
    if text.startswith("<think>"):
        text = text.partition("</think>")[2].strip()
    fenced = _FENCED.search(text)
    return fenced[1].strip() if fenced else text


def output_of(output_type: Any) -> Output:
    """Takes a type, or a JSON Schema."""
    if not isinstance(output_type, dict):
        return _output_of_type(output_type)
    try:
        schema_checker(output_type)
    except ValueError as error:
        raise RegnexeError(f"output_type is no valid JSON Schema: {str(error).splitlines()[0]}") from error
    return Output(json.loads(json.dumps(output_type)))


@lru_cache(maxsize=256)
def _output_of_type(output_type: Any) -> Output:
    try:
        adapter = TypeAdapter(output_type)
        return Output(schema_of(adapter), adapter)
    except PydanticUserError as error:
        raise RegnexeError(
            f"output_type={output_type!r} has no JSON Schema. Use a pydantic model, a dataclass or plain types."
        ) from error
