"""The tools that every loop starts with: `load`, `check` and `finish`."""

from dataclasses import replace

from crew.agent.calls import format_tool_list
from crew.agent.catalog import list_builtin_tools
from crew.agent.context import ToolContext
from crew.agent.models import Result, ToolError, ToolErrorKind, ToolSpec
from crew.agent.tool import Tool, build_tools
from crew.agent.tools import fs
from crew.step.flags import Flagger, find_flag_failure
from crew.step.models import Attempt, Failure, Gate, StepError
from crew.step.reply.feedback import summarize_output
from crew.step.reply.guards import validate_names, validate_not_empty
from crew.step.reply.mentions import Mentions

MAX_ANSWER_CHARS = 8000


def load_namespace(context: ToolContext, namespace: str) -> Result:
    """Get more tools."""
    return Result({"loaded": namespace}, format_tool_list(_add_namespace(context, namespace)))


def run_checks(context: ToolContext) -> Result:
    """Run the checks, and show why they fail."""
    failure = context.run_checks(context).failure
    context.update_loop(check_failed=failure is not None)
    if failure:
        return Result({"passed": False}, _format_failure(failure, context))
    return Result({"passed": True}, "Call finish when the task is done.")


def finish_step(context: ToolContext, answer: str = "") -> Result:
    """End, once the task is done."""
    if context.step.is_question and not answer.strip():
        raise ToolError("Give your answer as the argument answer.", ToolErrorKind.ARGUMENTS)
    if missing := [path for path in context.step.targets if path not in context.files]:
        raise ToolError(f"Not finished: {missing[0]} has yet to be written.", ToolErrorKind.FINISH_REJECTED)
    attempt = _validate_files(context)
    context.update_loop(flags=(*context.loop.flags, *(flag for flag in attempt.flags if flag.is_open)))
    if not attempt.failure:
        attempt = replace(context.run_checks(context), flags=attempt.flags)
    if attempt.failure:
        context.update_loop(refusal=attempt.failure)
        reason = _format_failure(attempt.failure, context)
        raise ToolError(f"Not finished: {reason}", ToolErrorKind.FINISH_REJECTED)
    context.passed_attempt = attempt
    context.update_loop(answer=answer[:MAX_ANSWER_CHARS])
    return Result({"finished": True})


_LOAD, _CHECK, _FINISH = build_tools("", load=load_namespace, check=run_checks, finish=finish_step)


def initialize_tools(context: ToolContext) -> None:
    step, inputs = context.step, context.inputs
    shown_files = (*inputs.context, *(f for f in inputs.originals.values() if f.path in step.context_files))
    tools = (_CHECK.spec, _FINISH.spec) if step.checks else (_FINISH.spec,)
    shas = {file.path: file.sha for file in shown_files}
    context.update_loop(tools=tools, seen=shas, seen_whole=shas)
    _update_load_tool(context, step.tools)
    for namespace in () if context.settings.agent.on_demand else step.tools:
        try:
            _add_namespace(context, namespace)
        except ToolError as error:
            raise StepError(Gate.HARNESS, str(error)) from None
    context.update_loop(first_tools=context.loop.tools)


def find_tool(name: str, context: ToolContext) -> Tool:
    """Return the tool called `name`, which must be loaded."""
    namespace, dot, _ = name.partition(".")
    if dot and namespace in context.settings.agent.mcp:
        from crew.agent.tools.mcp import build_remote_tool

        return build_remote_tool(next(spec for spec in context.loop.tools if spec.name == name))
    tools = list_builtin_tools(namespace, context.settings) if dot else (_LOAD, _CHECK, _FINISH)
    return next(tool for tool in tools if tool.spec.name == name)


def _add_namespace(context: ToolContext, namespace: str) -> list[ToolSpec]:
    if namespace in context.settings.agent.mcp:
        from crew.agent.tools.mcp import list_remote_specs

        specs = list_remote_specs(context, namespace)
    else:
        specs = [tool.spec for tool in list_builtin_tools(namespace, context.settings)]
    if context.step.is_question:
        specs = [spec for spec in specs if spec.name not in ("fs.edit", "fs.write")]
    if namespace == "fs":
        description = f"{specs[-1].description}\nFor example: {fs.format_example(context)}"
        specs[-1] = replace(specs[-1], description=description)
    context.update_loop(tools=(*context.loop.tools, *specs))
    _update_load_tool(context, tuple(name for name in context.loop.unloaded if name != namespace))
    return specs


def _update_load_tool(context: ToolContext, unloaded: tuple[str, ...]) -> None:
    """Restrict the `load` tool to the namespaces in `unloaded`, or remove it if there are none."""
    tools = [spec for spec in context.loop.tools if spec.name != "load"]
    if unloaded:
        descriptions = context.settings.agent.namespaces
        summary = "; ".join(f"{name}: {descriptions[name]}".rstrip(": ") for name in unloaded)
        schema = _LOAD.spec.schema | {"properties": {"namespace": {"enum": list(unloaded)}}}
        description = f"{_LOAD.spec.description} {summary}."
        tools.insert(0, replace(_LOAD.spec, description=description, schema=schema))
    context.update_loop(tools=tuple(tools), unloaded=unloaded)


def _validate_files(context: ToolContext) -> Attempt:
    """Run the gates that apply only to the complete change, not to a single edit."""
    before = context.inputs.original_texts
    files = {path: text for path, text in context.loop.files.items() if text != before.get(path)}
    try:
        for path, text in files.items():
            validate_not_empty(path, text)
            validate_names(path, before.get(path), text)
    except StepError as error:
        return Attempt(failure=error.failure)
    mentions = Mentions.from_step(context.step, context.hint)
    flagger = Flagger(context.step, mentions, earlier_flags=context.loop.flags, edited_paths=files)
    flags = flagger.flag_changes(context.inputs.guarded_texts, files)
    return Attempt(flags=flags, failure=find_flag_failure(flags))


def _format_failure(failure: Failure, context: ToolContext) -> str:
    detail = failure.detail.replace(f"{context.workspace}/", "")
    return f"{failure.cause}\n{summarize_output(detail, context.output_chars // 2)}".strip()
