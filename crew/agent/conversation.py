"""Renders a loop as chat messages. Turns only append, so the server's prefix cache stays valid."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from crew.agent.calls import format_tool_list
from crew.agent.models import Loop
from crew.engines.call import Message
from crew.engines.reasoning import strip_reasoning
from crew.plan.budget import CHARS_PER_TOKEN
from crew.plan.step import Step
from crew.prompts import render_prompt
from crew.step.models import Inputs
from crew.step.reply.feedback import INLINE_CLIP_MARKER
from crew.step.reply.fences import FENCE_HELPERS
from crew.text import clip_middle

SHORTENED_CHARS = 160


@dataclass(frozen=True, slots=True)
class TaskPrompt:
    step: Step
    inputs: Inputs
    hint: str = ""

    def render_text(self) -> str:
        step, inputs = self.step, self.inputs
        requested = set(step.targets).intersection(step.context_files)
        shown = [file for path, file in inputs.originals.items() if path in requested]
        shown += [file for file in inputs.context if step.may_write(file.path)]
        read_only = replace(inputs, context=tuple(f for f in inputs.context if not step.may_write(f.path)))
        material = render_prompt("crew.step", "material.j2", inputs=read_only, **FENCE_HELPERS)
        task = render_prompt("crew.agent", "task.j2", step=step, shown=shown, hint=self.hint, **FENCE_HELPERS)
        return material + task.strip()


def iter_conversations(
    task_prompt: TaskPrompt, loop: Loop, max_tokens: int
) -> Iterator[tuple[Loop, tuple[Message, ...]]]:
    """Yield ever shorter conversations, starting with the first estimated to fit `max_tokens`."""
    tools, names = format_tool_list(loop.first_tools), [tool.name for tool in loop.first_tools]
    system = render_prompt("crew.agent", "system.j2", tools=tools, names=names, step=task_prompt.step)
    head = (Message("system", system.strip()), Message("user", task_prompt.render_text()))
    while True:
        messages, shorter = (*head, *_format_turns(loop)), _shorten_loop(loop)
        if not shorter or sum(len(message.content) for message in messages) <= max_tokens * CHARS_PER_TOKEN:
            yield loop, messages
        if not shorter:
            return
        loop = shorter


def _shorten_loop(loop: Loop) -> Loop | None:
    """Shorten or drop half of the remaining turns, except the last. Each call invalidates the cache."""
    last = len(loop.turns) - 1
    if loop.shortened < last:
        return replace(loop, shortened=(loop.shortened + last + 1) // 2)
    if loop.dropped < last:
        return replace(loop, dropped=(loop.dropped + last + 1) // 2)
    return None


def _format_turns(loop: Loop) -> Iterator[Message]:
    for index, turn in enumerate(loop.turns):
        reply, result = strip_reasoning(turn.reply).strip() or "(nothing)", turn.result
        if index < loop.dropped and not turn.is_tool_list:
            continue
        # An invalid reply is truncated so that the model does not imitate it.
        if index < loop.shortened or not turn.call:
            reply = clip_middle(reply, SHORTENED_CHARS, INLINE_CLIP_MARKER)
        if index < loop.shortened and not turn.is_tool_list:
            result = clip_middle(result, SHORTENED_CHARS, INLINE_CLIP_MARKER)
        yield Message("assistant", reply)
        yield Message("user", result)
