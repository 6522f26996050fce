"""The agent behind OpenAI's chat API: each request runs one step with tools."""

import json
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial
from typing import Annotated

from anyio.to_thread import run_sync
from fastapi import APIRouter, Body, Response
from pydantic import BaseModel

from crew.agent.catalog import list_namespaces
from crew.agent.models import ToolSpec
from crew.errors import CrewError
from crew.reports.event_summary import summarize_event, summarize_run
from crew.runs.agent import STEP_KEY, get_answer, submit_goal
from crew.runs.follow import RunFollower
from crew.serve.chat import AssistantMessage, ChatRequest, Choice, Completion, Model, Models, Usage
from crew.serve.context import ContextDependency, ServerContext
from crew.serve.errors import ApiError
from crew.serve.streams import CancellableResponse, ResponseWriter, encode_event, write_events
from crew.state.connection import RedisError
from crew.workflow.outcome import CANCELLED, ResultKind

router = APIRouter(tags=["agent"])

MODEL = "crew-agent"
_EXAMPLE = {"model": MODEL, "messages": [{"role": "user", "content": "Where is the price computed?"}]}
ChatBody = Annotated[ChatRequest, Body(examples=[_EXAMPLE])]


class Namespace(BaseModel):
    name: str
    description: str
    tools: tuple[ToolSpec, ...]
    granted: bool


@router.get("/tools")
def list_tools(context: ContextDependency) -> list[Namespace]:
    """List the tool namespaces that a step can use. `granted` marks those of this server's agent."""
    allowed = context.agent.tools
    return [
        Namespace(name=ns.name, description=ns.description, tools=ns.tools, granted=ns.name in allowed)
        for ns in list_namespaces(context.load_workspace().settings)
    ]


@router.get("/v1/models")
def list_agents() -> Models:
    return Models(data=[Model(id=MODEL)])


@router.post("/v1/chat/completions", responses={200: {"model": Completion}})
async def ask_agent(context: ContextDependency, body: ChatBody) -> Response:
    """Run the last message as the goal, with the tools, targets and checks given to `crew serve`."""
    if body.model != MODEL:
        raise ApiError(404, f"The only model here is {MODEL}.", "The engines' models are at /fleet/v1.")
    return CancellableResponse(partial(_run_agent, context, body))


async def _run_agent(context: ServerContext, body: ChatRequest, writer: ResponseWriter) -> None:
    goal = replace(context.agent, text=body.build_goal())
    follower = await run_sync(lambda: submit_goal(context.load_workspace(), goal, context.run_request))
    try:
        if body.stream:
            await write_events(_iter_chunks(follower, body), writer)
        else:
            async for _ in _iter_progress(follower):
                pass
            await writer.send_json(_build_completion(follower))
    finally:
        if not follower.snapshot.ending:  # the client has disconnected
            with suppress(RedisError):
                follower.run.request_stop(CANCELLED)


async def _iter_progress(follower: RunFollower) -> AsyncGenerator[str, None]:
    batches = iter(follower)
    while (events := await run_sync(lambda: next(batches, None))) is not None:
        yield "".join(f"{line}\n" for run_event in events for line in summarize_event(run_event))


async def _iter_chunks(follower: RunFollower, body: ChatRequest) -> AsyncGenerator[bytes, None]:
    """Stream progress as `reasoning_content`, and the answer only after it has passed its gates."""
    created = int(time.time())
    head = {"id": follower.run.id, "object": "chat.completion.chunk", "created": created, "model": MODEL}

    def encode_chunk(finish_reason: str | None = None, **delta: str) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return encode_event(None, json.dumps(head | {"choices": [choice]}))

    yield encode_chunk(role="assistant", content="")
    async with aclosing(_iter_progress(follower)) as progress:
        async for lines in progress:
            yield encode_chunk(reasoning_content=lines) if lines else b""
    completion = _build_completion(follower)
    yield encode_chunk(content=completion.choices[0].message.content) + encode_chunk("stop")
    if body.stream_options and body.stream_options.include_usage:
        yield encode_event(None, json.dumps(head | {"choices": [], "usage": completion.usage.model_dump()}))
    yield encode_event(None, "[DONE]")


def _build_completion(follower: RunFollower) -> Completion:
    run, result = follower.snapshot, follower.ending
    if result.kind is ResultKind.PARKED:
        raise CrewError(result.cause, result.cure, result.exit_code)
    if result.kind is not ResultKind.COMPLETED:  # 422, because OpenAI clients retry 5xx responses
        summary = "\n".join(summarize_run(run, is_live=False))
        raise ApiError(422, f"The agent did not reach its goal. {summary}\n", f"See GET /runs/{run.run_id}.")
    changed = run.steps[STEP_KEY].changed
    notes = [f"Changed: {', '.join(changed)}" if changed else "", *run.notices]
    prompt_tokens = sum(usage.prompt_tokens for usage in run.usage.values())
    reply_tokens = sum(usage.reply_tokens for usage in run.usage.values())
    total_tokens = prompt_tokens + reply_tokens
    usage = Usage(prompt_tokens=prompt_tokens, completion_tokens=reply_tokens, total_tokens=total_tokens)
    content = "\n\n".join(filter(None, [get_answer(follower), *notes]))
    choice = Choice(message=AssistantMessage(content=content))
    return Completion(id=run.run_id, created=int(time.time()), model=MODEL, choices=[choice], usage=usage)
