"""Routes that start, download, measure and tune models. No other route does so."""

import asyncio
import json
import signal
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import Annotated

import anyio
from fastapi import APIRouter, Body, Response
from pydantic import Field

from crew.abort import AbortSignal
from crew.cluster.embedded import build_model_command
from crew.context import WorkspaceContext
from crew.diagnostics.engine_status import EngineStatus
from crew.diagnostics.health import CheckDepth, run_diagnostics
from crew.diagnostics.tune import tune_engine
from crew.engines.tuning import MAX_TUNING_SLOTS, REPLY_TOKENS, CurvePoint
from crew.serve.context import ContextDependency
from crew.serve.errors import ApiError, RequestBody
from crew.serve.router.proxy import Proxy, ProxyDependency
from crew.serve.streams import EVENT_STREAM, encode_event, stream_events

router = APIRouter(prefix="/runtimes", tags=["runtimes"])

STOP_TIMEOUT_SECONDS = 5
ModelName = Annotated[str, Field(max_length=1000, pattern=r"^[^\x00-\x1f]*$")]


class StartRequest(RequestBody):
    model: ModelName = ""
    """An Ollama name, a Hugging Face repository, a directory or a GGUF file. Empty selects by memory."""


class DownloadRequest(RequestBody):
    model: ModelName = Field(min_length=1)


class MeasureRequest(RequestBody):
    engine: str = ""
    """The first local intern by default."""
    tokens: int = Field(default=REPLY_TOKENS, ge=1)
    """The length of each trial reply."""


class TuneRequest(MeasureRequest):
    max_slots: int = Field(default=MAX_TUNING_SLOTS, ge=1, le=256)


MeasureBody = Annotated[MeasureRequest, Body(default_factory=MeasureRequest)]
TuneBody = Annotated[TuneRequest, Body(default_factory=TuneRequest)]
StartBody = Annotated[StartRequest, Body(examples=[{"model": ""}])]


@router.get("")
def list_runtimes(context: ContextDependency) -> list[EngineStatus]:
    """List each engine's status, speed and recent success rate, like `crew models`."""
    return run_diagnostics(context.load_workspace(), CheckDepth.ENGINES).engines


@router.post("/measure")
def measure_model(context: ContextDependency, body: MeasureBody) -> CurvePoint:
    """Measure the engine's speed with one call at a time."""
    return tune_engine(context.load_workspace(), body.engine, max_slots=1, reply_tokens=body.tokens).curve[0]


@router.post("/tune", response_class=Response, responses=EVENT_STREAM)
def tune_model(context: ContextDependency, body: TuneBody) -> Response:
    """Like `crew tune`: stream a `point` event per concurrency level, then `end` (advice) or `error`."""
    return stream_events(_stream_tuning(context.load_workspace(), body))


@router.post("/start", response_class=Response, responses=EVENT_STREAM)
async def start_model(proxy: ProxyDependency, body: StartBody) -> Response:
    """Download and load the model as intern and manager, like `crew up --model`.

    Streams `progress` events, then `end` or `error`. Disconnecting cancels it.
    """
    return stream_events(_stream_setup(proxy, build_model_command(body.model)))


@router.post("/download", response_class=Response, responses=EVENT_STREAM)
async def download_model(proxy: ProxyDependency, body: DownloadRequest) -> Response:
    """Download the model without loading it or changing any engine."""
    return stream_events(_stream_setup(proxy, build_model_command(body.model, download_only=True)))


async def _stream_tuning(context: WorkspaceContext, body: TuneRequest) -> AsyncGenerator[bytes, None]:
    points, abort = deque[CurvePoint](), AbortSignal()

    def add_point(point: CurvePoint) -> None:
        points.append(point)
        abort.raise_if_triggered()  # stop before the next level if the client disconnected

    run_tuning = partial(tune_engine, context, body.engine, max_slots=body.max_slots, on_point=add_point)
    task = asyncio.create_task(asyncio.to_thread(run_tuning, reply_tokens=body.tokens))
    try:
        while points or not task.done():
            yield encode_event("point", json.dumps(asdict(points.popleft()))) if points else b""
            await asyncio.wait([task], timeout=0.2)
        yield encode_event("end", json.dumps(asdict(task.result())))
    finally:
        abort.trigger()
        task.cancel()


async def _stream_setup(proxy: Proxy, command: list[str]) -> AsyncGenerator[bytes, None]:
    pipes = asyncio.subprocess
    child = await asyncio.create_subprocess_exec(
        *command, stdin=pipes.DEVNULL, stdout=pipes.PIPE, stderr=pipes.STDOUT, limit=1 << 20
    )
    assert child.stdout
    last_lines = deque(["The model could not be set up.", "Try `crew up --model` in a terminal."], maxlen=2)
    try:
        while not child.stdout.at_eof():
            line = ""
            with anyio.move_on_after(1):
                line = (await child.stdout.readline()).decode(errors="replace").strip()
            last_lines.extend(filter(None, [line]))
            yield encode_event("progress", json.dumps({"text": line})) if line else b""
        if await child.wait():
            raise ApiError(502, *last_lines)  # the output ends with the cause and the remediation
    finally:
        with anyio.move_on_after(STOP_TIMEOUT_SECONDS, shield=True), suppress(ProcessLookupError):
            child.send_signal(signal.SIGINT)
            await child.wait()
        with suppress(ProcessLookupError):
            child.kill()
    await proxy.registry.reload_settings()
    yield encode_event("end", "{}")
