"""The character budget for a step's context."""

from crew.settings.schema import Role, Settings

# Code averages about three characters per token, English prose four.
CHARS_PER_TOKEN = 3
# The remainder is reserved for the rules, the instructions and a retry's feedback.
CONTEXT_SHARE = 0.85


def get_context_budget(settings: Settings, executor: Role, window_tokens: int | None = None) -> int:
    """Return the budget in characters. `window` is the server's reported size in tokens, if known."""
    if settings.run.context_char_budget is not None:
        return settings.run.context_char_budget
    default = settings.manager if executor is Role.MANAGER else settings.intern
    engines = [engine for engine in settings.fleet.values() if executor in engine.roles]
    engines = [engine for engine in engines if engine.tier == "local"] or engines
    widest = max(engines, key=lambda e: e.num_ctx, default=default)
    window_tokens = window_tokens or widest.num_ctx
    reply_tokens = widest.get_reply_budget(executor, window_tokens)
    return int((window_tokens - reply_tokens) * CONTEXT_SHARE * CHARS_PER_TOKEN)
