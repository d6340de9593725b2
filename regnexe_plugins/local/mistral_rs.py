"""The one module that talks to mistral.rs. All of it blocks, so call it from a thread."""

import json
import os
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from typing import Any

from regnexe_core import ModelError, ModelSetupError
from regnexe_core.extend import Usage
from regnexe_plugins.local import weights


class Runtime:
    """A model's weights, loaded."""

    def __init__(self, source: str) -> None:
        if not (find_spec("mistralrs") and find_spec("huggingface_hub")):
            raise ModelSetupError(
                f"local:{source} needs the 'local' extra. Where Regnexe is installed, run: pip install 'regnexe[local]'"
            )
        folder = weights.locate(source)
        _configure()
        import mistralrs

        self._source = source
        self._library: Any = mistralrs  # Its type stubs disagree with the compiled module.
        try:
            self.supports_tools = weights.supports_tools(folder)
            self._runner = self._library.Runner(self._library.Which.Plain(str(folder)), token_source="none")
        except (ValueError, RuntimeError) as error:
            raise ModelSetupError(f"Could not load local:{source} from {folder}: {error}") from error
        self.context_window: int | None = self._runner.max_sequence_length()

    def chat(self, *, tools: Sequence[str], **options: Any) -> Iterator[Any]:
        """The chunks of one reply."""
        if tools:
            options |= {"tool_schemas": tools, "tool_choice": self._library.ToolChoice.Auto}
        try:
            request = self._library.ChatCompletionRequest(model="default", stream=True, **options)
            yield from self._runner.send_chat_completion_request(request)
        except (ValueError, RuntimeError) as error:
            raise ModelError(f"local:{self._source} failed: {error}") from error

    def choose(self, prompt: str, options: Sequence[str]) -> tuple[str, Usage]:
        """The option with which the model continues an argument of a function call."""
        literals = " | ".join(json.dumps(option, ensure_ascii=False) for option in options)
        request = self._library.CompletionRequest(
            model="default",
            prompt=prompt,
            # The closing mark lets the model end a value with the token that it would use unconstrained.
            grammar=f'start: ({literals}) /[,)]/ "\\n"',
            grammar_type="lark",
            stop_seqs=["\n"],
            max_tokens=max(len(option.encode()) for option in options) + 2,
            temperature=0,
            top_k=1,
        )
        try:
            response = self._runner.send_completion_request(request)
        except (ValueError, RuntimeError) as error:
            raise ModelError(f"local:{self._source} failed: {error}") from error
        choice = response.choices[0].text.rstrip("\n")[:-1]
        if choice not in options:
            raise ModelError(
                f"local:{self._source} wrote {choice!r}, which is not in the goal. Put the value in quotes."
            )
        return choice, Usage(response.usage.prompt_tokens, response.usage.completion_tokens)


def _configure() -> None:
    """mistral.rs takes these from the environment only."""
    os.environ.setdefault("RUST_LOG", "off")  # It logs to standard output, where results go.
    # Its threads wait for each other, so one that shares a busy core slows them all several times over.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    threads = os.environ.setdefault("RAYON_NUM_THREADS", str(min(max(cores // 2, 1), 4)))
    os.environ.setdefault("CANDLE_NUM_THREADS", threads)
