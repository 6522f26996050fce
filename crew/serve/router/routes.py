"""The `/fleet/v1` routes."""

from collections.abc import Awaitable, Callable
from functools import partial

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect

from crew.engines.call import is_same_model
from crew.serve.chat import Model, Models
from crew.serve.errors import ApiError
from crew.serve.router.proxy import Proxy, ProxyDependency, ProxyRequest
from crew.serve.streams import CancellableResponse

router = APIRouter(prefix="/fleet/v1", tags=["fleet"])

_EXAMPLES: dict[str, dict[str, object]] = {
    "chat/completions": {"messages": [{"role": "user", "content": "Hello"}], "stream": False},
    "completions": {"prompt": "Once upon a time"},
    "embeddings": {"input": "Hello"},
}


class _ModelField(BaseModel):
    model: str


@router.get("/models")
async def list_models(proxy: ProxyDependency) -> Models:
    """List the models of the healthy engines, each with its engines and their tiers."""
    models: list[Model] = []
    for entry in await proxy.registry.refresh_entries():
        if entry.health and not entry.health.fault:
            if not (model := next((item for item in models if is_same_model(item.id, entry.model)), None)):
                models.append(model := Model(id=entry.model))
            model.engines[entry.name] = entry.engine.tier
    return Models(data=models)


@router.get("/models/{name:path}")
async def show_model(name: str, proxy: ProxyDependency) -> Model:
    for model in (await list_models(proxy)).data:
        if is_same_model(model.id, name):
            return model
    raise ApiError(404, f"No healthy engine has {name!r}.", "GET /fleet/v1/models lists them.")


def _create_handler(route: str) -> Callable[[Request], Awaitable[Response]]:
    async def forward_request(request: Request) -> Response:
        """Forward the body unmodified to an engine that has its `model`, and stream the response."""
        try:
            body = await request.body()
            model = _ModelField.model_validate_json(body).model
        except (ValidationError, ClientDisconnect):
            remediation = "GET /fleet/v1/models lists them."
            raise ApiError(400, "The body must be a JSON object that names a `model`.", remediation) from None
        proxy: Proxy = request.app.state.proxy
        return CancellableResponse(partial(proxy.forward_request, ProxyRequest(route, model, body)))

    return forward_request


for _route, _example in _EXAMPLES.items():
    _schema = {"type": "object", "required": ["model"], "properties": {"model": {"type": "string"}}}
    _content = {"application/json": {"schema": _schema, "example": {"model": "qwen3.5:9b"} | _example}}
    router.post(
        f"/{_route}",
        name=f"relay {_route.replace('/', ' ')}",
        openapi_extra={"requestBody": {"required": True, "content": _content}},
    )(_create_handler(_route))
