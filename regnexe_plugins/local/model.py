"""The `Model` behind `local:`. It loads on first use, and then picks the way of calling tools that suits it."""

import asyncio
import sys
import threading
from dataclasses import fields, replace
from importlib.util import find_spec
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from regnexe_core import ModelSetupError
from regnexe_core.extend import Model, ModelRequest, PromptedModel, Reply
from regnexe_plugins.local.guided.mode import guide
from regnexe_plugins.local.llama_cpp import LlamaCpp
from regnexe_plugins.local.mistral_rs import MistralRs
from regnexe_plugins.local.prompted.reply import PromptedReply
from regnexe_plugins.local.runtime import Runtime, RuntimeSettings

Mode = Literal["native", "prompted", "guided"]

_SMALLEST_THAT_CHOOSES = 900_000_000
"""A model with fewer parameters, and no training in tools, cannot choose among them."""
_PACKAGES = ("filelock", "gguf", "huggingface_hub", "xllamacpp")


class LocalModel(Model):
    """A model that runs in this process. `source` is a GGUF file, a folder or a hub repository."""

    price = (0, 0)

    def __init__(
        self, source: str, *, guided: bool | None = None, tool_calling: str | None = None, **settings: Any
    ) -> None:
        self.name = f"local:{source}"
        self._settings = _checked(self.name, settings)
        if tool_calling not in (None, "native", "prompted"):
            raise ModelSetupError(f'tool_calling is "native" or "prompted", not {tool_calling!r}.')
        if guided and tool_calling:
            raise ModelSetupError(f"{self.name} cannot both run guided and have tool_calling={tool_calling!r}.")
        self._source, self._guided, self._tool_calling = source, guided, tool_calling
        self.context_window = self._settings.context_window
        self._runtime: Runtime | None = None
        self._loading = threading.Lock()  # This is not asyncio's lock, because one model may serve several event loops.
        self._explained = False

    async def complete(self, request: ModelRequest) -> Reply:
        """Return the model's reply. The first request loads it, and raises `ModelSetupError` if that fails."""
        runtime = self._runtime or await asyncio.to_thread(self._load)
        mode = self._mode(runtime)
        if mode == "guided" and request.tools:
            self._explain_guided()
            reply = await guide(runtime, request)
        elif mode == "native" or not any([request.tools, *(message.role == "tool" for message in request.messages)]):
            reply = await runtime.complete(request)
        elif isinstance(runtime, LlamaCpp):
            reply = await PromptedReply(runtime, request).write()
        else:
            reply = await PromptedModel(runtime).complete(request)
        return replace(reply, model=self.name, origin=self.name)

    def _mode(self, runtime: Runtime) -> Mode:
        if self._guided:
            return "guided"
        if self._tool_calling == "native" or (runtime.supports_tools and not self._tool_calling):
            return "native"
        may_be_guided = self._guided is None and not self._tool_calling
        return "guided" if may_be_guided and runtime.parameters < _SMALLEST_THAT_CHOOSES else "prompted"

    def _load(self) -> Runtime:
        with self._loading:
            if self._runtime is None:
                self._runtime = _runtime_for(self._source, self.name, self._settings)
                self.context_window = self._runtime.context_window
            return self._runtime

    def _explain_guided(self) -> None:
        if not self._explained:
            self._explained = True
            print(
                f"{self.name} runs guided: so small a model can only fill in one read-only tool that search picks, "
                "and the result is shown as it is.",
                file=sys.stderr,
            )


def _checked(name: str, settings: dict[str, Any]) -> RuntimeSettings:
    known = [setting.name for setting in fields(RuntimeSettings)]
    if unknown := settings.keys() - known:
        raise ModelSetupError(
            f"{name} has no setting {min(unknown)!r}. Use {', '.join(known)}, guided or tool_calling."
        )
    try:
        return TypeAdapter(RuntimeSettings).validate_python(settings)
    except ValidationError as error:
        fault = error.errors()[0]
        raise ModelSetupError(f"The setting {fault['loc'][0]} of {name} is wrong: {fault['msg']}.") from None


def _runtime_for(source: str, name: str, settings: RuntimeSettings) -> Runtime:
    if not all(map(find_spec, _PACKAGES)):
        raise ModelSetupError(
            f"{name} needs the 'local' extra. Where Regnexe is installed, run: pip install 'regnexe[local]'"
        )
    from regnexe_plugins.local.weights import locate

    path = locate(source)
    try:
        return LlamaCpp(path, name, settings) if path.is_file() else MistralRs(path, name, settings)
    except (OSError, ValueError, RuntimeError, ImportError) as error:
        raise ModelSetupError(f"Could not load {name} from {path}: {error}") from error
