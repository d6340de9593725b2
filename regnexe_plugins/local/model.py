"""The `Model` behind `local:`. It loads on first use, and runs guided if it cannot call tools itself."""

import asyncio
import sys
import threading
from dataclasses import replace

from regnexe_core import ModelSetupError
from regnexe_core.extend import Model, ModelRequest, Reply
from regnexe_plugins.local.chat import chat
from regnexe_plugins.local.guided.mode import guide
from regnexe_plugins.local.mistral_rs import Runtime


class LocalModel(Model):
    def __init__(
        self,
        source: str,
        *,
        guided: bool | None = None,
        max_tokens: int = 2048,
        temperature: float | None = None,
        **unknown: object,
    ) -> None:
        self.name = f"local:{source}"
        if unknown:
            raise ModelSetupError(
                f"{self.name} has no setting {min(unknown)!r}. Use guided, max_tokens or temperature."
            )
        self._source, self._guided = source, guided
        self._sampling = {"max_tokens": max_tokens, "temperature": temperature}
        self._runtime: Runtime | None = None
        self._loading = threading.Lock()  # Not asyncio's: one model may serve several event loops.
        self._explained = False

    async def complete(self, request: ModelRequest) -> Reply:
        runtime = self._runtime or await asyncio.to_thread(self._load)
        guided = not runtime.supports_tools if self._guided is None else self._guided
        if guided and request.tools:
            self._explain()
            reply = await guide(runtime, request)
        else:
            reply = await chat(runtime, request, self._sampling)
        return replace(reply, model=self.name, origin=self.name)

    def _load(self) -> Runtime:
        with self._loading:
            if self._runtime is None:
                self._runtime = Runtime(self._source)
                self.context_window = self._runtime.context_window
            return self._runtime

    def _explain(self) -> None:
        if not self._explained:
            self._explained = True
            print(
                f"{self.name} runs guided: so small a model can only fill in one read-only tool that search picks, "
                "and the result is shown as it is.",
                file=sys.stderr,
            )
