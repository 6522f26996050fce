"""What the stages on a `gpu.<host>` queue share: a slot, and a caller that records each call."""

from contextlib import AbstractContextManager
from typing import Literal

from crew.cluster.model_host import host
from crew.engines.call import Caller, EngineError, Reply, Request, StreamCallback
from crew.engines.slots import Slot
from crew.environment import load_api_key
from crew.settings.schema import Engine
from crew.state.live_replies import PartialReply, get_reply_publisher
from crew.state.paid_tokens import record_usage, reserve_tokens
from crew.workflow.events import ModelCalled
from crew.workflow.job import Job, Stage
from tasks.context import StageContext, StageDeferredError


def acquire_model_slot(context: StageContext[Job]) -> AbstractContextManager[Slot]:
    # Steps that have begun go first, so that a run does not end with a tail of retries.
    has_begun = bool(context.job.attempts or context.job.loop.turns)
    return host.acquire_slot(context.spec.pool[context.engine], has_begun, context.abort, context.owner)


def build_caller(context: StageContext[Job], role: Literal["executor", "auditor"]) -> tuple[Engine, Caller]:
    """Return the stage's engine, with the model and window that it serves, and a function that calls it."""
    run, job_key, slot = context.run, context.job.key, context.slot
    configured = context.spec.pool[context.engine]
    api_key = load_api_key(run.id, configured)
    engine = host.resolve_engine(configured, api_key)
    if not host.admit_call(configured):
        raise StageDeferredError

    def record_call(request: Request, reply: Reply | None, error_message: str = "") -> None:
        event = ModelCalled.from_call(role, context.engine, engine, request, reply, error_message)
        event.step, event.slot = job_key, slot.number if slot else 0
        context.events.append(event)
        if event.paid:
            record_usage(run, job_key, event.prompt_tokens + event.reply_tokens)

    def call_engine(request: Request, watch: StreamCallback | None = None) -> Reply:
        if engine.tier == "paid" and not reserve_tokens(run, context.spec, job_key, request):
            raise StageDeferredError
        partial_reply = PartialReply(role, context.engine, request.messages, [])
        publisher = get_reply_publisher(run.connection)
        try:
            with publisher.track_reply(run.id, job_key, partial_reply, watch) as on_chunk:
                reply = host.call_engine(configured, request, api_key, context.abort, on_chunk)
        except EngineError as error:
            record_call(request, None, error.message)
            raise
        record_call(request, reply)
        if slot:
            slot.reply = reply
            # Ollama caches one prompt per slot, so another step would evict the prefix that a retry needs.
            slot.may_be_retried = context.stage is Stage.GENERATE and engine.protocol == "ollama"
        return reply

    return engine, call_engine
