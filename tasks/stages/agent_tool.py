"""`agent-tool`: the tool's half of a turn in a step with tools, on the workspace's queue."""

import time
from collections.abc import Sequence
from dataclasses import replace

from crew.agent.context import ToolContext
from crew.agent.loop import execute_tool_call, find_limit_failure, start_loop
from crew.cpu_affinity import use_all_cores
from crew.environment import load_environment
from crew.sandbox import CommandResult, open_sandbox
from crew.step.models import Attempt
from crew.workflow.events import ToolCalled
from crew.workflow.job import Job, Stage
from tasks.base import register_stage
from tasks.checking import acquire_sandbox_slot, list_changes, run_checks
from tasks.context import StageContext

MIN_OUTPUT_CHARS = 600
RESULTS_PER_WINDOW = 3


@register_stage(Stage.TOOL)
def run_agent_tool(context: StageContext[Job]) -> Job:
    job, tools = context.job, _build_tool_context(context)
    if job.loop.pending:
        started = time.monotonic()
        with use_all_cores():  # the tool may start a browser or an MCP server
            exchange = execute_tool_call(tools, job.loop.pending)
        event = ToolCalled(step=job.key, turn=len(tools.loop.turns), result=exchange.result)
        event.slip, event.seconds = exchange.slip or "", time.monotonic() - started
        if exchange.call:
            event.tool, event.arguments = exchange.call.name, exchange.call.arguments
        context.events.append(event)
    else:
        start_loop(tools, job.failure)
    job = replace(job, loop=tools.loop, inputs=job.inputs if tools.inputs == job.inputs else tools.inputs)
    if tools.passed_attempt:
        return _end_loop(job, tools.passed_attempt)
    if failure := find_limit_failure(tools.loop, context.spec.settings.agent):
        has_files = tools.loop.files or tools.loop.refusal
        return _end_loop(job, Attempt(files=tools.files if has_files else None, failure=failure))
    return job


def _end_loop(job: Job, attempt: Attempt) -> Job:
    engine, model = job.progress.author_engine, job.progress.author_model
    attempt = replace(attempt, reply=job.loop.answer, engine=engine, model=model)
    return replace(job, loop=replace(job.loop, is_active=False)).with_new_attempt(attempt)


def _build_tool_context(context: StageContext[Job]) -> ToolContext:
    job, spec, settings = context.job, context.spec, context.spec.settings
    environment = load_environment(spec.id, settings)

    def build_candidate(tools: ToolContext) -> Job:
        return replace(job, inputs=tools.inputs).with_new_attempt(Attempt(files=tools.files))

    def run_command(tools: ToolContext, argv: Sequence[str]) -> CommandResult:
        changes = list_changes(context, build_candidate(tools))
        with (
            acquire_sandbox_slot(context),
            open_sandbox(spec.workspace, changes, settings.checks, environment) as sandbox,
        ):
            return sandbox.run(argv, timeout=settings.run.check_timeout, abort=context.abort)

    def check_candidate(tools: ToolContext) -> Attempt:
        with acquire_sandbox_slot(context):
            return run_checks(context, build_candidate(tools)).attempt

    max_chars = max(job.progress.budget // RESULTS_PER_WINDOW, MIN_OUTPUT_CHARS)
    return ToolContext(
        session_id=context.owner,
        step=job.step,
        inputs=job.inputs,
        loop=job.loop,
        workspace=spec.workspace,
        own_files=spec.own_files,
        settings=settings,
        environment=environment,
        abort=context.abort,
        output_chars=min(settings.agent.max_output_chars, max_chars),
        run_command=run_command,
        run_checks=check_candidate,
        hint=job.progress.hint,
    )
