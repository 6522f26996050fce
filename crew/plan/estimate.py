"""A rough estimate of a plan's tokens, from its file sizes, assuming no retries."""

import os
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from crew.plan.budget import CHARS_PER_TOKEN, get_context_budget
from crew.plan.step import Step
from crew.settings.schema import Settings
from crew.workspace.listing import match_globs

RULES_CHARS = 1200
NEW_FILE_CHARS = 2000
MAX_SAMPLED_ITEMS = 50


def estimate_tokens(
    items_by_step: Sequence[Sequence[Step]], workspace: Path, settings: Settings, skills: Mapping[str, int]
) -> tuple[int, int]:
    """Return the tokens to execute the steps, and the tokens to audit them."""

    def get_size(path: str) -> int:
        try:
            return os.path.getsize(f"{workspace}/{path}")
        except (OSError, ValueError):
            return NEW_FILE_CHARS

    @cache
    def get_glob_size(patterns: tuple[str, ...]) -> int:
        return sum(map(get_size, match_globs(workspace, patterns)))

    def count_chars(step: Step) -> int:
        context = sum(map(get_size, set(step.context_files) - set(step.targets)))
        context += get_glob_size(step.context_globs)
        context //= step.part[1] if step.part else 1
        context += sum(skills.get(name, 0) for name in step.skills)
        context += sum(query.fetch_top + 1 for query in step.web_queries) * settings.searxng.page_chars
        if not step.reduce:
            context = min(context, get_context_budget(settings, step.executor))
        # A target that exists is both read and written.
        targets = sum(get_size(path) * (1 + os.path.exists(workspace / path)) for path in step.targets)
        return RULES_CHARS + len(step.instructions) + context + targets

    work_tokens = audit_tokens = 0.0
    for items in items_by_step:
        if items and items[0].needs_model:
            sample = items[:: len(items) // MAX_SAMPLED_ITEMS + 1]
            tokens = sum(map(count_chars, sample)) / len(sample) * len(items) / CHARS_PER_TOKEN
            work_tokens += tokens
            audit_tokens += tokens * items[0].audit_share
    return round(work_tokens), round(audit_tokens)
