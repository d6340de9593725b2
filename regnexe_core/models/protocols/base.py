"""What a wire protocol implements. Nothing behind this interface does I/O."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Protocol

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, TypeAdapter, ValidationError

from regnexe_core.errors import ModelSetupError, did_you_mean
from regnexe_core.models.messages import Json, Part, Stop, Usage
from regnexe_core.models.model import DeltaType, ModelRequest
from regnexe_core.plugins.schema.arguments import validation_faults

OnDelta = Callable[[DeltaType, str], None]


@dataclass(frozen=True)
class Settings:
    """What a user can set on a model. None leaves the choice to the vendor."""

    temperature: float | None = None
    max_tokens: PositiveInt | None = None
    tool_choice: str | Json | None = None
    """"auto", "none", "required", a tool's id, or an object in the vendor's own shape."""
    reasoning_effort: str | None = None
    extra_body: Mapping[str, Any] | None = field(default=None, repr=False)
    extra_headers: Mapping[str, str] | None = field(default=None, repr=False)
    timeout: PositiveFloat | None = 300
    """The longest silence from the vendor, in seconds."""
    max_retries: NonNegativeInt = 2
    context_window: PositiveInt | None = None
    price: tuple[float, ...] | None = None
    reads: tuple[str, ...] | None = None

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> "Settings":
        known = [setting.name for setting in fields(cls)]
        for name in keywords:
            if name not in known:
                raise ModelSetupError(
                    f"A model has no setting {name!r}.{did_you_mean(name, known)} The settings are {', '.join(known)}; "
                    "put a vendor's own fields in extra_body."
                )
        if keywords.get("tool_choice") == "any":  # Anthropic's word for it.
            keywords = {**keywords, "tool_choice": "required"}
        try:
            return TypeAdapter(cls).validate_python(keywords) if keywords else cls()
        except ValidationError as error:
            raise ModelSetupError(f"A model's setting is wrong: {'; '.join(validation_faults(error))}.") from None


@dataclass(frozen=True)
class Quirks:
    """Where a vendor departs from what most accept."""

    max_tokens_field: str = "max_tokens"
    takes_output_schema: bool = False
    needs_reasoning_field: bool = False
    """Every assistant message must have `reasoning_content`, if only an empty one."""
    needs_text_beside_calls: bool = False
    one_system_message: bool = False


@dataclass(frozen=True)
class Target:
    """Whom a request is encoded for."""

    model: str
    origin: str
    settings: Settings
    quirks: Quirks


class Reader(Protocol):
    """Reads one reply, from a whole body or from events. Each method may raise `Fault`."""

    done: bool
    """The stream has said that nothing follows."""

    def read_body(self, body: Json) -> None: ...

    def read_event(self, name: bytes, data: bytes) -> None: ...

    def finish(self) -> tuple[tuple[Part, ...], Stop, Usage]:
        """What was read. A reply that was cut off is a `Fault`."""


@dataclass(frozen=True)
class WireProtocol:
    path: str
    """Follows the base URL."""
    headers: Callable[[str | None], dict[str, str]]
    """Takes the key, if there is one."""
    encode: Callable[[ModelRequest, Target], bytes]
    reader: Callable[[OnDelta], Reader]
