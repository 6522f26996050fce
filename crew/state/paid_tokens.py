"""Keeps a run within `run.max_paid_tokens`: each paid call first reserves the most that it can use."""

import json

from crew.engines.call import Request
from crew.errors import CrewError, ExitCode
from crew.state.connection import retry_on_transient_error
from crew.state.run_store import RunStore
from crew.workflow.spec import RunSpec

TEMPLATE_TOKENS = 500  # that a server adds: role markers, and its instructions for a schema
_RESERVED, _WAIT = -1, -2


def get_token_upper_bound(request: Request) -> int:
    """No token is shorter than one byte, and the true count is known only after the call."""
    texts = [json.dumps(request.schema), *(message.content for message in request.messages)]
    return sum(len(text.encode(errors="replace")) for text in texts) + TEMPLATE_TOKENS + request.max_tokens


def make_limit_error(token_limit: int, needed_tokens: int, remaining_tokens: int) -> CrewError:
    cause = f"The next paid call may use {needed_tokens:,} tokens, "
    cause += f"but only {max(remaining_tokens, 0):,} of run.max_paid_tokens ({token_limit:,}) are left."
    remediation = "Raise run.max_paid_tokens or restore a local engine, then: crew run --resume"
    return CrewError(cause, remediation, ExitCode.MISCONFIGURED)


def reserve_tokens(run: RunStore, spec: RunSpec, step_key: str, request: Request) -> bool:
    """Return False while other calls hold the remaining tokens. Raise CrewError if too few are left."""
    token_limit, needed_tokens = spec.settings.run.max_paid_tokens, get_token_upper_bound(request)
    available_tokens = token_limit - spec.options.earlier_paid_tokens
    result = run.connection.run_script("reserve_tokens", run.key, step_key, needed_tokens, available_tokens)
    if result not in (_RESERVED, _WAIT):
        raise make_limit_error(token_limit, needed_tokens, result)
    return bool(result == _RESERVED)


def record_usage(run: RunStore, step_key: str, used_tokens: int) -> None:
    retry_on_transient_error(
        lambda: run.connection.run_script("record_usage", run.key, step_key, used_tokens)
    )
