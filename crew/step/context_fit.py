"""Retries a model call with smaller prompts when the server reports a context window overflow."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from crew.engines.call import EngineError, ErrorKind
from crew.step.models import Gate, StepError

Prompt = TypeVar("Prompt")
Result = TypeVar("Result")


def send_first_fitting(prompts: Iterable[Prompt], send: Callable[[Prompt], Result], cause: str) -> Result:
    """Return `send` of the first of `prompts` that fits. Raise StepError with `cause` if none does."""
    overflow_message = ""
    for prompt in prompts:
        try:
            return send(prompt)
        except EngineError as error:
            if error.kind is not ErrorKind.OVER_WINDOW:
                raise
            overflow_message = error.message
    raise StepError(Gate.ENGINE, cause, overflow_message)
