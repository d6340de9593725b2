"""One module per contender. Each exposes `build(tools, base_url, model) -> Run`.

`await run(goal, on_text)` starts a fresh conversation and returns the final text. Given
`on_text`, it streams and passes on each piece of text. worker.py checks every run's result.
Importing this package turns off each peer's telemetry, tracing and update checks.
"""

import os
from collections.abc import Awaitable, Callable

Tool = Callable[..., str]
OnText = Callable[[str], None] | None
Run = Callable[[str, OnText], Awaitable[str]]

API_KEY = "unused"
MAX_STEPS = 2000
VARIANT = os.environ.get("BENCH_VARIANT", "")

os.environ.update(
    DO_NOT_TRACK="1",
    AGNO_TELEMETRY="false",
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    PYDANTIC_AI_NO_BANNER="1",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
)
