"""`errand`: a health probe, or a model call that belongs to no step."""

from contextlib import suppress

from crew.abort import AbortedError
from crew.cluster.model_host import host
from crew.engines.call import EngineError
from crew.environment import load_api_key
from crew.state.connection import connect_from_environment, retry_on_transient_error
from crew.state.engine_rpc import ENGINE_RPC_TASK, EngineRequestStore, EngineResponse
from tasks.app import app
from tasks.lease_renewal import keep_lease_renewed


# Task events are off, or the probes would outnumber the steps in Flower.
@app.task(name=ENGINE_RPC_TASK, shared=False, send_events=False)  # type: ignore[untyped-decorator]
def handle_engine_request(request_id: str) -> None:
    store = EngineRequestStore(connect_from_environment(), request_id)
    if not (rpc := store.claim_request()):
        return
    engine, api_key = rpc.engine, load_api_key(rpc.environment_id, rpc.engine)
    if not (rpc.model_request or rpc.is_private):
        host.probe_engine(engine, api_key, is_first_probe=rpc.is_first_probe, prove=rpc.prove)
        return
    with suppress(AbortedError), keep_lease_renewed(store.renew_claim) as abort:
        try:
            if rpc.model_request:
                with host.acquire_slot(engine, True, abort):
                    reply = host.call_engine(engine, rpc.model_request, api_key, abort, None)
                    response = EngineResponse(reply)
            else:
                health, limiter = host.probe_privately(engine, api_key, abort, prove=rpc.prove), host.limiter
                response = EngineResponse(
                    health=health, had_key=bool(api_key), auto_slots=limiter.auto_limit, busy=limiter.busy
                )
        except EngineError as error:
            response = EngineResponse(fault=error.kind, message=error.message, retry_after=error.retry_after)
        retry_on_transient_error(lambda: store.send_response(response))
