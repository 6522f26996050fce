"""Routes that list, register and remove model servers as engines in the user's config."""

from typing import Annotated, Literal

from anyio.to_thread import run_sync
from fastapi import APIRouter, Body
from pydantic import BaseModel, Field, PositiveFloat, PositiveInt

from crew.diagnostics.engine_status import get_remediation
from crew.engines.call import ErrorKind
from crew.engines.client import probe_engine
from crew.engines.selection import filter_engines
from crew.home import get_user_config
from crew.serve.context import ContextDependency, ServerContext
from crew.serve.errors import ApiError, RequestBody
from crew.serve.router.proxy import ProxyDependency
from crew.settings.schema import Engine, Role
from crew.settings.values import ENGINE_NAME, EngineEndpoint
from crew.settings.write import EngineChoice, add_engine, remove_engine

router = APIRouter(prefix="/machines", tags=["machines"])


class MachineRequest(RequestBody):
    """Excludes `api_key_env`, which would let a caller send any environment variable to any address."""

    name: str = Field(pattern=f"^{ENGINE_NAME}$", max_length=64)
    endpoint: EngineEndpoint
    """The chat URL, ending in /api/chat, /v1/chat/completions or /v1/messages."""
    model: str = ""
    """If empty, the server's only model."""
    roles: tuple[Role, ...] = Field(default=(Role.INTERN,), min_length=1)
    tier: Literal["local", "paid"] | None = None
    """Defaults to paid for a well-known hosted API, otherwise local."""
    weight: PositiveFloat = 1
    slots: PositiveInt | None = None


class Machine(BaseModel):
    name: str
    endpoint: str
    model: str
    roles: tuple[Role, ...]
    tier: str
    weight: float
    slots: int | str
    answers: bool
    fault: str


_EXAMPLE = {"name": "laptop", "endpoint": "http://laptop.local:11434/api/chat", "model": "qwen3.5:9b"}
MachineBody = Annotated[MachineRequest, Body(examples=[_EXAMPLE])]


@router.get("")
async def list_machines(context: ContextDependency, proxy: ProxyDependency) -> list[Machine]:
    """List the enabled engines and whether each responds to this server."""
    fleet = (await run_sync(lambda: context.load_workspace().settings)).fleet
    await proxy.registry.reload_settings()
    return [
        Machine(
            **fleet[entry.name].model_dump(exclude={"model"}),
            name=entry.name,
            model=entry.model,
            answers=not entry.health.fault,
            fault=f"{entry.health.fault}: {entry.health.message}" if entry.health.fault else "",
        )
        for entry in await proxy.registry.refresh_entries()
        if entry.health and entry.name in fleet
    ]


@router.post("", status_code=201)
async def register_machine(context: ContextDependency, proxy: ProxyDependency, body: MachineBody) -> Machine:
    """Probe the server for the model and add it to the user's config. The router uses it immediately."""
    engine = await run_sync(_register_engine, context, body)
    await proxy.registry.reload_settings()
    return Machine(**engine.model_dump(), name=body.name, answers=True, fault="")


@router.delete("/{name}", status_code=204)
async def remove_machine(context: ContextDependency, proxy: ProxyDependency, name: str) -> None:
    """Remove an engine from the user's config. An active run continues to use it."""
    await run_sync(_unregister_engine, context, name)
    await proxy.registry.reload_settings()


def _register_engine(context: ServerContext, body: MachineRequest) -> Engine:
    if body.name in (*Role, *context.load_workspace().settings.engines):
        raise ApiError(409, f"There is already an engine named {body.name}.", "Choose another name.")
    health = probe_engine(engine := Engine(endpoint=body.endpoint, model=body.model), None)
    if health.fault:
        remediation = get_remediation(health.fault, engine)
        if health.fault is ErrorKind.KEY_REFUSED:
            remediation = f"Add the engine manually to {get_user_config()}, with its api_key_env."
        raise ApiError(400, f"{body.endpoint}: {health.fault} ({health.message}).", remediation)
    choice = EngineChoice(body.endpoint, health.model, body.slots or health.slots, health.window)
    options = body.model_dump(mode="json", include={"roles", "tier", "weight"}, exclude_none=True)
    add_engine(body.name, choice, options)
    return context.load_workspace().settings.engines[body.name]


def _unregister_engine(context: ServerContext, name: str) -> None:
    fleet = context.load_workspace().settings.fleet
    others = {other: engine for other, engine in fleet.items() if other != name}
    for role in Role:
        if name not in tuple(Role) and not filter_engines(others, role):
            raise ApiError(409, f"No other engine has the {role} role.", "Register one first.")
    if not remove_engine(name):
        cause = f"{get_user_config()} has no engine {name} under [engines]."
        raise ApiError(404, cause, "Edit the config file that defines it.")
