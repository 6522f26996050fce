"""The `run`, `submit-plan`, `retry` and `audit` commands."""

from typing import Annotated

import typer
from typer import BadParameter, Context, Option

from crew.cli import options
from crew.cli.output import print_json, print_line, print_result
from crew.context import WorkspaceContext
from crew.runs.request import RunMode, RunRequest


def run_plan(
    context: Context,
    workspace_context: options.Workspace = options.CWD,
    plan: options.PlanFile = None,
    resume: Annotated[
        bool, Option("--resume", help="Resume the latest run, or follow it if active.")
    ] = False,
    step: options.Steps = None,
    dry_run: options.DryRun = False,
    checks: Annotated[bool, Option("--checks", help="With --dry-run, run the first steps' checks.")] = False,
    no_audit: options.NoAudit = False,
    keep_going: Annotated[bool, Option("--keep-going", help="Run unblocked steps after a failure.")] = False,
    fresh: options.Fresh = False,
    sample: options.Sample = None,
    plan_sha: Annotated[str, Option(metavar="PREFIX", help="Require the plan to have this sha256.")] = "",
    engines: options.Engines = "",
    as_json: options.AsJson = False,
) -> None:
    """Run the plan, and apply changes that pass their gates."""
    if checks and not dry_run:
        raise BadParameter("--checks requires --dry-run.")
    request = RunRequest(
        mode=RunMode.RESUME if resume else RunMode.NEW,
        plan=plan,
        plan_sha=plan_sha,
        steps=tuple(step or ()),
        sample=sample,
        audit=not no_audit,
        keep_going=keep_going,
        fresh=fresh,
        engines=options.split_names(engines),
    )
    if dry_run:
        print_dry_run(workspace_context, request, as_json, checks=checks)
    elif context.info_name == "submit-plan":
        from crew.runs.submit import submit_request

        run = submit_request(workspace_context, request).snapshot
        text = f"Queued {len(run.steps):,} steps as run {run.run_id}. Follow it with: crew status --watch"
        print_result(as_json, {"run_id": run.run_id, "plan_sha": run.plan_sha, "steps": len(run.steps)}, text)
    else:
        execute_request(workspace_context, request, as_json)


def retry_steps(
    workspace_context: options.Workspace = options.CWD,
    plan: options.PlanFile = None,
    step: options.Steps = None,
    hint: Annotated[str, Option(metavar="TEXT", help="Add this text to the executor's prompt.")] = "",
    escalate: Annotated[bool, Option("--escalate", help="Use the manager as the executor.")] = False,
    no_audit: options.NoAudit = False,
    engines: options.Engines = "",
    as_json: options.AsJson = False,
) -> None:
    """Rerun failed steps and the steps that they blocked."""
    steps, pool = tuple(step or ()), options.split_names(engines)
    request = RunRequest(
        RunMode.RETRY, plan, steps=steps, audit=not no_audit, engines=pool, hint=hint, escalate=escalate
    )
    execute_request(workspace_context, request, as_json)


def audit_step(
    step: options.OneStep,
    workspace_context: options.Workspace = options.CWD,
    plan: options.PlanFile = None,
    engines: options.Engines = "",
    as_json: options.AsJson = False,
) -> None:
    """Check and audit a step's files after a manual fix."""
    request = RunRequest(RunMode.VERIFY_ONLY, plan, steps=(step,), engines=options.split_names(engines))
    execute_request(workspace_context, request, as_json)


def execute_request(workspace_context: WorkspaceContext, request: RunRequest, as_json: bool) -> None:
    """Submit `request`, follow the run, and exit with its exit code."""
    from crew.cli.progress import show_run
    from crew.runs.submit import submit_request

    follower = submit_request(workspace_context, request)
    if not request.sample:
        raise typer.Exit(show_run(follower, as_json=as_json))
    from crew.cli.sample import show_sample

    raise typer.Exit(show_sample(follower, as_json=as_json))


def print_dry_run(
    workspace_context: WorkspaceContext, request: RunRequest, as_json: bool, *, checks: bool = False
) -> None:
    from crew.runs.dry_run import run_initial_checks
    from crew.runs.planning import dry_run_plan

    prepared, summary = dry_run_plan(workspace_context, request)
    results = run_initial_checks(prepared) if checks else ()
    if as_json:
        value = {"plan_sha": prepared.loaded.sha256, "steps": len(prepared.steps), "summary": summary}
        print_json(value | {"checks": [{"step": step.key, "result": result} for step, result in results]})
        return
    print_line(f"{summary}\n\nThe plan passed pre-flight. Its sha256 is {prepared.loaded.sha256}.")
    for step, result in results:
        verdict = "passes" if result.passed else "fails"
        print_line(f"\nStep {step.key}, before any change: `{result.command}` {verdict}")
        tail = () if result.passed else (*result.output.splitlines()[-10:], result.sandbox_hint)
        for line in filter(None, tail):
            print_line(f"  {line}")
