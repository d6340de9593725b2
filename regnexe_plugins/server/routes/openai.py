"""The agent as a model of OpenAI's Chat Completions API. Each request is one run in a new session."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any, cast

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import StreamingResponse

from regnexe_core import AgentResult, Event, Session
from regnexe_plugins.server import streams
from regnexe_plugins.server.access import User
from regnexe_plugins.server.errors import error_response
from regnexe_plugins.server.openai_reply import ChatReply
from regnexe_plugins.server.openai_request import ChatRequest, conversation_of
from regnexe_plugins.server.runs import Run, ServerRuns
from regnexe_plugins.server.wire import Json, json_text

router = APIRouter(prefix="/v1", tags=["openai"])
MODEL = "regnexe"
# OpenAI's clients repeat a request after any 5xx, which would run the tools again.
NO_RETRY = {"x-should-retry": "false"}


@router.get("/models")
async def list_models() -> Json:
    return Json({"object": "list", "data": [_model(MODEL)]})


@router.get("/models/{name:path}")
async def read_model(name: str) -> Json:
    """Every name means the agent."""
    return Json(_model(name))


@router.post("/chat/completions")
async def complete_chat(request: Request, runs: ServerRuns, user_id: User, body: ChatRequest) -> Response:
    """The last message is the goal. The run goes on without this connection."""
    goal, history = conversation_of(body)
    session = runs.session(user_id)
    completion = _Completion(body, session, ChatReply(str(request.url.replace(query="")).rpartition("v1/chat")[0]))
    if not body.stream:
        return await completion.whole(await runs.start(session, goal, history))
    # Deltas are not recorded, so the reader is there before the run.
    reader = asyncio.create_task(completion.read())
    try:
        run = await runs.start(session, goal, history)
    except BaseException:
        reader.cancel()
        raise
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(completion.frames(run, reader), headers=headers, media_type="text/event-stream")


class _Completion:
    """The answer to one request, whole or as a stream."""

    def __init__(self, body: ChatRequest, session: Session, reply: ChatReply) -> None:
        self._session, self._reply = session, reply
        self._head = {"id": f"chatcmpl-{session.session_id}", "created": int(time.time()), "model": body.model or MODEL}
        self._streams_usage = bool(body.stream_options and body.stream_options.include_usage)
        self._pieces = asyncio.Queue[str | None]()

    async def whole(self, run: Run) -> Response:
        try:
            result = _answered(await run.result())
        except Exception as error:
            response = error_response(error)
            response.headers.update(NO_RETRY)
            return response
        for event in await self._session.aevents():
            self._reply.add(event)
        self._reply.finish(result)
        message = {"role": "assistant", "content": self._reply.text}
        choice = {"index": 0, "message": message, "finish_reason": _finish_reason(result)}
        return Json({**self._head, "object": "chat.completion", "choices": [choice], "usage": _usage(result)})

    async def read(self) -> None:
        """Gather the text of the run, up to its end."""
        async with aclosing(cast(AsyncGenerator[Event], self._session.afollow())) as events:
            async for event in events:
                if text := self._reply.add(event):
                    self._pieces.put_nowait(text)
                if streams.is_end(event):
                    return

    def frames(self, run: Run, reader: asyncio.Task[None]) -> AsyncIterator[str]:
        # A task, so that the reader ends with the run even if the client has left before the first frame.
        ending = asyncio.create_task(_result_once_read(run, reader))
        ending.add_done_callback(lambda _: self._pieces.put_nowait(None))
        return self._frames(ending)

    async def _frames(self, ending: asyncio.Task[AgentResult | Exception]) -> AsyncIterator[str]:
        try:
            yield self._delta({"role": "assistant", "content": ""})
            while frame := await self._next_frame():
                yield frame
            yield self._last_frames(await ending) + "data: [DONE]\n\n"
        finally:
            ending.cancel()

    async def _next_frame(self) -> str | None:
        try:
            async with asyncio.timeout(streams.SILENCE_SECONDS):
                text = await self._pieces.get()
        except TimeoutError:
            return ": keep-alive\n\n"
        return text and self._delta({"content": text})

    def _last_frames(self, result: AgentResult | Exception) -> str:
        if isinstance(result, Exception):
            return f"data: {bytes(error_response(result).body).decode()}\n\n"
        notice = self._reply.finish(result)
        frames = self._delta({"content": notice}) if notice else ""
        frames += self._delta({}, _finish_reason(result))
        return frames + self._chunk(choices=[], usage=_usage(result)) if self._streams_usage else frames

    def _delta(self, delta: dict[str, str], finish_reason: str | None = None) -> str:
        return self._chunk(choices=[{"index": 0, "delta": delta, "finish_reason": finish_reason}])

    def _chunk(self, **fields: Any) -> str:
        return f"data: {json_text({**self._head, 'object': 'chat.completion.chunk', **fields})}\n\n"


async def _result_once_read(run: Run, reader: asyncio.Task[None]) -> AgentResult | Exception:
    try:
        result = await run.result()
        await reader
        return _answered(result)
    except Exception as error:
        return error
    finally:
        reader.cancel()


def _answered(result: AgentResult) -> AgentResult:
    if result.status == "error":
        raise HTTPException(502, f"The run failed in session {result.session_id}: {result.error}")
    return result


def _finish_reason(result: AgentResult) -> str:
    return "length" if result.status == "limit" else "stop"


def _usage(result: AgentResult) -> dict[str, Any]:
    return {
        "prompt_tokens": result.usage.input_tokens,
        "completion_tokens": result.usage.output_tokens,
        "total_tokens": result.usage.total_tokens,
        "prompt_tokens_details": {"cached_tokens": result.usage.cached_tokens},
    }


def _model(name: str) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "regnexe"}
