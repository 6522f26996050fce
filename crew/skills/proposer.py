"""Asks the manager to propose a skill from a run's failed attempts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from crew.engines.call import Caller, EngineError, ErrorKind, Message, Request, build_object_schema
from crew.engines.reasoning import strip_reasoning
from crew.plan.step import Step
from crew.prompts import render_prompt
from crew.settings.schema import Engine, Settings
from crew.skills.catalog import MAX_DESCRIPTION_CHARS, Catalog
from crew.step.models import Attempt
from crew.step.reply.fences import format_fenced
from crew.step.reply.parse import parse_json_reply

MAX_NAME_CHARS = 64
MAX_EVIDENCE_STEPS = 6

_FIELDS = ("rationale", "name", "description", "body")
_SKILL_SCHEMA = build_object_schema(**{name: {"type": "string"} for name in _FIELDS})
PROPOSAL_SCHEMA = build_object_schema(proposal={"anyOf": [{"type": "null"}, _SKILL_SCHEMA]})

# The intern lacks these tools. Claude Code reads the same directory, and executes !`command`.
_CLAUDE_CODE_SYNTAX = re.compile(
    r"!`|```!|Claude Code|\bmcp__|\b(TodoWrite|WebFetch|WebSearch|MultiEdit|NotebookEdit)\b"
    r"|\b(Read|Write|Edit|Bash|Glob|Grep|Task|Agent)`? tool\b"
)


@dataclass(frozen=True, slots=True)
class Evidence:
    step: Step
    attempts: Sequence[Attempt]


@dataclass(frozen=True, slots=True)
class Proposal:
    name: str
    description: str
    body: str
    rationale: str


def generate_proposal(
    evidence: Sequence[Evidence], catalog: Catalog, settings: Settings, engine: Engine, call: Caller
) -> Proposal | None:
    """Return a usable proposal or None. Halve `evidence` until it fits the window; raise other errors."""
    limits, skills = settings.skills, catalog.skills.values()
    system = Message("system", render_prompt("crew.skills", "proposer.j2", limit=limits.max_skill_chars))
    variables = {"skills": skills, "chars": limits.propose_attempt_chars, "fenced": format_fenced}
    sample = _sample_evidence(evidence)
    while sample:
        prompt = render_prompt("crew.skills", "evidence.j2", evidence=sample, **variables)
        messages = (system, Message("user", prompt))
        try:
            reply = call(Request(messages, limits.propose_max_tokens, engine.temperature, PROPOSAL_SCHEMA))
        except EngineError as error:
            if error.kind is not ErrorKind.OVER_WINDOW or len(sample) == 1:
                raise
            sample = sample[: len(sample) // 2]
        else:
            proposal = _parse_proposal(strip_reasoning(reply.text, is_cut=reply.cut))
            return proposal if proposal and _is_usable(proposal, catalog, settings) else None
    return None


def _sample_evidence(evidence: Sequence[Evidence]) -> list[Evidence]:
    """Sample round-robin by step id and failed gates, so that one for_each cannot fill the sample."""
    groups: dict[object, list[Evidence]] = {}
    for item in evidence:
        if item.attempts:
            gates = frozenset(attempt.failure.gate for attempt in item.attempts if attempt.failure)
            groups.setdefault((item.step.id, gates), []).append(item)
    return [item for row in zip_longest(*groups.values()) for item in row if item][:MAX_EVIDENCE_STEPS]


def _parse_proposal(reply: str) -> Proposal | None:
    match parse_json_reply(reply):
        case {"proposal": dict(fields)} if all(isinstance(fields.get(name), str) for name in _FIELDS):
            slug = "-".join(re.findall("[a-z0-9]+", fields["name"].lower()))[:MAX_NAME_CHARS].rstrip("-")
            lines = {name: " ".join(fields[name].split())[:MAX_DESCRIPTION_CHARS] for name in _FIELDS}
            return Proposal(slug, lines["description"], fields["body"].strip(), lines["rationale"])
    return None


def _is_usable(proposal: Proposal, catalog: Catalog, settings: Settings) -> bool:
    return (
        all((proposal.name, proposal.description, proposal.body))
        and len(proposal.body) <= settings.skills.max_skill_chars
        and proposal.name not in {*catalog.skills, *catalog.broken}
        and all(skill.body != proposal.body for skill in catalog.skills.values())
        # Non-printable characters could hide text from review.
        and "".join(proposal.body.split()).isprintable()
        and not _CLAUDE_CODE_SYNTAX.search(f"{proposal.description}\n{proposal.body}")
    )
