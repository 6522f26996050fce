"""The two halves of a turn: `request_tool_call` queries the model, and `execute_tool_call` responds."""

from dataclasses import replace

from crew.agent.calls import build_turn_schema, read_call
from crew.agent.context import ToolContext
from crew.agent.conversation import TaskPrompt, iter_conversations
from crew.agent.models import Call, Exchange, Loop, ToolError, ToolErrorKind, ToolSpec
from crew.agent.tools import core
from crew.engines.call import RETRY_TEMPERATURES, Caller, Message, Request, get_retry_temperature
from crew.settings.schema import Agent, Engine
from crew.step.context_fit import send_first_fitting
from crew.step.models import Failure, Gate
from crew.step.reply.stream import StreamMonitor
from crew.text import clip_middle, escape_surrogates
from crew.workspace.secrets.discovery import get_masker

_NO_PROGRESS_ERRORS = (ToolErrorKind.REPEAT, ToolErrorKind.FINISH_REJECTED)


def start_loop(context: ToolContext, rejection: Failure | None) -> None:
    """Start the loop or, given the audit's `rejection`, resume it with that as the result of `finish`."""
    if rejection:
        *earlier, last = context.loop.turns
        message = f"Not finished: {rejection.cause}.\n{clip_middle(rejection.detail, context.output_chars)}"
        last = replace(last, result=message, slip=ToolErrorKind.FINISH_REJECTED)
        context.update_loop(turns=(*earlier, last))
    else:
        core.initialize_tools(context)
    context.update_loop(is_active=True, answer="")


def request_tool_call(
    task_prompt: TaskPrompt, loop: Loop, settings: Agent, engine: Engine, call: Caller
) -> Loop:
    max_tokens = engine.get_reply_budget(task_prompt.step.executor)
    schema = build_turn_schema(_select_tools(loop)) if settings.constrained else None
    error_count = sum(turn.slip is not None for turn in loop.turns[-len(RETRY_TEMPERATURES) :])
    temperature = get_retry_temperature(engine.temperature, error_count)

    def send_request(conversation: tuple[Loop, tuple[Message, ...]]) -> Loop:
        files, messages = conversation
        monitor = StreamMonitor((), "".join(message.content for message in messages))
        reply = call(Request(messages, max_tokens, temperature, schema), monitor)
        pending = Exchange(reply.text, cut=reply.cut or monitor.looped)
        return replace(files, pending=pending, tokens=loop.tokens + reply.prompt_tokens + reply.reply_tokens)

    prompts = iter_conversations(task_prompt, loop, engine.num_ctx - max_tokens)
    cause = "the task and its last turn do not fit the model's window"
    return send_first_fitting(prompts, send_request, cause)


def execute_tool_call(context: ToolContext, turn: Exchange) -> Exchange:
    """Run the tool call in `turn` and append the result to the loop. An invalid call also uses a turn."""
    before = context.loop
    try:
        call = read_call(turn, before)
        turn = replace(turn, call=call)
        if _is_repeat(call, before):
            message = "You already made that call, and nothing has changed. Do something else."
            raise ToolError(message, ToolErrorKind.REPEAT)
        turn = replace(turn, result=str(core.find_tool(call.name, context).run(context, **call.arguments)))
    except ToolError as error:
        turn = replace(turn, result=str(error), slip=error.kind)
    result = get_masker(context.workspace).mask_text(escape_surrogates(turn.result))
    turn = replace(turn, result=result if turn.is_tool_list else clip_middle(result, context.output_chars))
    # `seen` shrinks when the user modifies a file that the model has read.
    edited = context.loop.files != before.files or len(context.loop.seen) < len(before.seen)
    is_new = not turn.slip and all((t.call, t.result) != (turn.call, turn.result) for t in before.turns)
    turn = replace(turn, advanced=edited or (is_new and _is_stateful(turn.call)))
    refusal = None if edited else context.loop.refusal
    context.update_loop(turns=(*before.turns, turn), pending=None, refusal=refusal)
    return turn


def find_limit_failure(loop: Loop, settings: Agent) -> Failure | None:
    if not (limit_name := loop.find_reached_limit(settings)):
        return None
    cause = f"it did not finish within {limit_name}"
    if loop.refusal:
        return Failure(Gate.CHECK, f"{cause}, and {loop.refusal.cause}", loop.refusal.detail)
    return Failure(Gate.REPLY, cause, f"Its last turn was told:\n{loop.turns[-1].result}")


def _is_repeat(call: Call, loop: Loop) -> bool:
    """Return whether `call` was made since the last change, ignoring shortened turns and old errors."""
    for age, turn in enumerate(reversed(loop.turns[loop.shortened :])):
        if turn.call == call and not (turn.slip and age) and not (turn.advanced and _is_stateful(call)):
            return True
        if turn.advanced:
            break
    return False


def _is_stateful(call: Call | None) -> bool:
    """Return whether `call` goes to a browser or MCP server, where the same call may give a new result."""
    return call is not None and call.name.rpartition(".")[0] not in ("", "fs", "shell", "web")


def _select_tools(loop: Loop) -> list[ToolSpec]:
    """Omit the tools that cannot make progress: small models repeat calls or alternate check and finish."""
    excluded = {turn.call.name for turn in loop.turns[-1:] if turn.call and turn.slip in _NO_PROGRESS_ERRORS}
    if _is_repeat(Call("check", {}), loop):  # it has no arguments, so any call would be a repeat
        excluded.add("check")
    executed = (turn for turn in loop.turns if turn.slip in (None, ToolErrorKind.FINISH_REJECTED))
    called_names = [turn.call.name for turn in executed if turn.call]
    latest = next((name for name in reversed(called_names) if name != "load"), "")
    if latest == "finish" or (latest == "check" and loop.check_failed):
        excluded |= {"check", "finish"}
    return [tool for tool in loop.tools if tool.name not in excluded] or list(loop.tools)
