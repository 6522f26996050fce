"""Asks the intern to confirm the rules' advice. Imported only if `precheck.llm_escalation` is set."""

import os
import re
import threading

from crew.abort import AbortedError, AbortSignal
from crew.engines.call import EngineError, Message, Request
from crew.engines.client import probe_engine, request_completion
from crew.engines.reasoning import strip_reasoning
from crew.engines.selection import find_local_intern
from crew.prompts import render_prompt
from crew.settings.load import load_settings


def is_vetoed_by_intern(prompt: str, timeout_seconds: float) -> bool:
    """Return True only if a local intern replies "no" within `timeout_seconds`. Never call a paid engine."""
    fleet = load_settings(None, None).fleet
    if not (name := find_local_intern(fleet)):
        return False
    intern = fleet[name]
    key = os.environ.get(intern.api_key_env)
    question = Message("user", render_prompt("crew.precheck", "veto.j2", prompt=prompt))
    request, abort = Request((question,), max_tokens=8, temperature=0), AbortSignal()
    timer = threading.Timer(timeout_seconds, abort.trigger)
    timer.start()
    try:
        intern = intern.model_copy(update={"timeout": timeout_seconds})
        intern = intern.model_copy(update={"model": intern.model or probe_engine(intern, key).model})
        reply = request_completion(intern, request, key=key, abort=abort)
    except (EngineError, AbortedError):
        return False
    finally:
        timer.cancel()
    return re.match(r"\W*no\b", strip_reasoning(reply.text), re.IGNORECASE) is not None
