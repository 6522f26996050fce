"""Builds the FastAPI application, including the Swagger UI served from local files."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.resources import files
from pathlib import Path

from fastapi import FastAPI
from fastapi.responses import FileResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles

from crew import __version__
from crew.serve import agent, machines, runs, runtimes
from crew.serve.context import ServerContext
from crew.serve.errors import ErrorBody, add_exception_handlers
from crew.serve.router import routes
from crew.serve.router.proxy import Proxy
from crew.serve.router.registry import EngineRegistry
from crew.serve.router.upstream import UpstreamClient

DESCRIPTION = "Every route requires `Authorization: Bearer TOKEN`. The token is in `CREW_HOME/serve.token`."
_STATIC = Path(__file__).with_name("static")


def build_app(context: ServerContext) -> FastAPI:
    registry = EngineRegistry(context, context.load_workspace().settings)
    proxy = Proxy(registry, UpstreamClient(), context.notify)

    @asynccontextmanager
    async def manage_lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        await proxy.upstream.close()

    app = FastAPI(
        title="LocalCrew",
        version=__version__,
        description=DESCRIPTION,
        docs_url=None,
        redoc_url=None,
        lifespan=manage_lifespan,
        responses={"default": {"model": ErrorBody, "description": "An error, with its cause and remedy"}},
    )
    app.state.context, app.state.proxy = context, proxy
    for module in (routes, runs, agent, machines, runtimes):  # routes are matched in this order
        app.include_router(module.router)
    app.mount("/docs/swagger", StaticFiles(directory=str(files("fastapi_swagger") / "resources")))
    app.mount("/docs/static", StaticFiles(directory=_STATIC))
    app.get("/docs", include_in_schema=False)(lambda: FileResponse(_STATIC / "index.html"))
    app.get("/", include_in_schema=False)(lambda: RedirectResponse("/docs"))
    add_exception_handlers(app)
    _add_security_scheme(app)
    return app


def _add_security_scheme(app: FastAPI) -> None:
    """Add bearer authentication to the OpenAPI schema, since FastAPI does not know of the middleware."""
    build_base_schema = app.openapi

    def build_schema() -> dict[str, object]:
        schema = build_base_schema()
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        return schema | {"security": [{"token": []}]}

    app.openapi = build_schema  # type: ignore[method-assign]
