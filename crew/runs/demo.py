"""Finds an intern for `crew demo`, and sets up a model only if the user has configured no engine."""

from collections.abc import Callable

from crew.cluster import embedded
from crew.context import WorkspaceContext
from crew.diagnostics.engine_status import EngineStatus
from crew.diagnostics.health import CheckDepth, run_diagnostics
from crew.errors import CrewError, ExitCode
from crew.settings.schema import Role


def ensure_intern(workspace_context: WorkspaceContext, notify: Callable[[str], None]) -> set[Role]:
    """Return the roles that have a healthy engine. Raise CrewError if the intern role has none."""
    settings = workspace_context.settings
    engines = run_diagnostics(workspace_context, CheckDepth.ENGINES).engines
    if Role.INTERN not in _get_healthy_roles(engines) and not settings.redis.url:
        if not any({"endpoint", "model"} & engine.model_fields_set for engine in settings.fleet.values()):
            notify("No model server answers, so one will be set up.")
            if code := embedded.set_up_model(""):
                exit_code = ExitCode.INTERRUPTED if code == ExitCode.INTERRUPTED else ExitCode.MISCONFIGURED
                raise CrewError("No model was set up.", "Retry with: crew up --model", exit_code)
            return set(Role)
        embedded.start_private_ollama()
        # The model's endpoint may have changed.
        reloaded = WorkspaceContext(workspace_context.workspace, workspace_context.config)
        engines = run_diagnostics(reloaded, CheckDepth.ENGINES).engines
    if Role.INTERN not in (roles := _get_healthy_roles(engines)):
        interns = [engine for engine in engines if Role.INTERN in engine.roles]
        errors = (f"  {engine.name}: {engine.summary}. {engine.cure}" for engine in interns)
        cause = "\n".join(["No intern is ready; your settings are unchanged:", *errors])
        remediation = "Fix that, or run `crew up --model` to fetch a model and make it intern and manager."
        raise CrewError(cause, remediation, ExitCode.MISCONFIGURED)
    return roles


def _get_healthy_roles(engines: list[EngineStatus]) -> set[Role]:
    return {role for engine in engines if engine.ok for role in engine.roles}
