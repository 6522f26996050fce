"""Checks Redis, the workers, the sandbox, search and the engines, for `doctor`, `health` and `models`."""

from dataclasses import dataclass
from enum import Enum, auto

from crew.cluster import worker_session
from crew.context import WorkspaceContext
from crew.diagnostics.engine_status import EngineStatus, get_engine_statuses
from crew.diagnostics.roles import RoleAssignment, assign_roles
from crew.errors import CrewError
from crew.settings.schema import Settings
from crew.workflow.queues import WEB_QUEUE, get_gpu_queue, list_workspace_services

MAX_SEARCH_SECONDS = 10
_SANDBOXES = {
    "overlay": "a bubblewrap overlay",
    "copy": "a confined copy of the workspace",
    "none": "off: checks run with all your rights",
}


class CheckDepth(Enum):
    ENGINES = auto()  # probes each engine's server, and calls no model
    COMPONENTS = auto()  # also the other workers, the sandbox and the search
    MODEL_CALLS = auto()  # also calls the models that make claims, or whose last calls failed


@dataclass(frozen=True, slots=True)
class ComponentStatus:
    name: str
    ok: bool
    state: str
    cure: str = ""


@dataclass(frozen=True, slots=True)
class HealthReport:
    components: list[ComponentStatus]  # all but the engines
    engines: list[EngineStatus]
    roles: list[RoleAssignment]

    @property
    def all_components(self) -> list[ComponentStatus]:
        engines = [ComponentStatus(item.name, item.ok, item.summary, item.cure) for item in self.engines]
        return self.components + engines

    @property
    def ok(self) -> bool:
        return all(component.ok for component in self.all_components)


def check_health(workspace_context: WorkspaceContext) -> list[ComponentStatus]:
    return run_diagnostics(workspace_context, CheckDepth.COMPONENTS).all_components


def run_diagnostics(workspace_context: WorkspaceContext, depth: CheckDepth) -> HealthReport:
    """Run the checks up to `depth`. Each engine is probed by its worker, which may be on another machine."""
    spec = worker_session.build_session_spec(workspace_context)
    services = [] if depth is CheckDepth.ENGINES else list_workspace_services(spec.node)
    if services and spec.settings.searxng.endpoint and not spec.is_embedded:  # embedded: starts on demand
        services.append(WEB_QUEUE)
    try:
        with worker_session.open_worker_session(spec) as connection:
            names = [*services, *map(get_gpu_queue, spec.pool.values())]
            workers = worker_session.wait_for_workers(connection, spec, names)
            engines = get_engine_statuses(connection, spec, workers, prove=depth is CheckDepth.MODEL_CALLS)
    except CrewError as error:
        if depth is CheckDepth.ENGINES:
            raise
        results, engines = [ComponentStatus("redis", False, error.cause, error.remediation)], []
    else:
        results = [ComponentStatus("redis", True, "embedded" if spec.is_embedded else "answers")]
        if services:
            failure = worker_session.find_worker_error(spec, workers, *services)
            results.append(ComponentStatus("workers", not failure, *failure or (", ".join(workers), "")))
    if depth is not CheckDepth.ENGINES:
        results += [_check_sandbox(spec.settings), _check_search(spec.settings)]
    return HealthReport(results, engines, assign_roles(spec, engines) if engines else [])


def _check_sandbox(settings: Settings) -> ComponentStatus:
    from crew.sandbox import select_backend

    try:
        return ComponentStatus("sandbox", True, _SANDBOXES[select_backend(settings.checks, install=True)])
    except CrewError as error:
        return ComponentStatus("sandbox", False, error.cause, error.remediation)


def _check_search(settings: Settings) -> ComponentStatus:
    if not (searxng := settings.searxng).endpoint:
        return ComponentStatus("search", True, "off: searxng.endpoint is empty")
    from crew.web.errors import WebError
    from crew.web.search import search_web

    try:
        search_web(searxng.model_copy(update={"timeout": min(searxng.timeout, MAX_SEARCH_SECONDS)}), "python")
    except WebError as error:
        remediation = f"{error.remediation[:1].upper()}{error.remediation[1:]}."
        return ComponentStatus("search", False, error.cause, remediation)
    return ComponentStatus("search", True, "SearXNG answers")
