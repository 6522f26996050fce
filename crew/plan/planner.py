"""Plan generation: the manager turns a brief into a plan, and retries with pre-flight's errors."""

import json
import os
import tomllib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from crew.atomic import write_atomically
from crew.engines.call import Caller, EngineError, ErrorKind, Message, Reply, Request, get_retry_temperature
from crew.engines.reasoning import strip_reasoning
from crew.errors import CrewError, ExitCode
from crew.plan.brief import find_mentioned_files, strip_template_notes
from crew.plan.budget import CHARS_PER_TOKEN, get_context_budget
from crew.plan.grammar import build_reply_schema
from crew.plan.load import parse_plan
from crew.plan.overview import format_listing, read_excerpts
from crew.plan.schema import Plan
from crew.prompts import render_prompt
from crew.settings.schema import Engine, Role, Settings
from crew.workspace.listing import list_files
from crew.workspace.secrets.discovery import get_masker
from crew.workspace.state_directory import ensure_state_directory, store_plan

MAX_ATTEMPTS = 3
MAX_LISTING_CHARS = 16_000

SkillSizes = Mapping[str, tuple[str, int]]  # by name: the description, and the body's characters


@dataclass(frozen=True, slots=True)
class _Rejection:
    reply: str
    reason: str


def generate_plan(
    brief: str,
    workspace: Path,
    settings: Settings,
    skills: SkillSizes,
    engine: Engine,
    call: Caller,
    *,
    validate: Callable[[Plan], None],
) -> Plan:
    """Return the first plan for which `validate` raises no CrewError. Server errors raise EngineError."""
    available_skills = skills if settings.skills.max_per_step else {}
    brief = get_masker(workspace).mask_text(strip_template_notes(brief))
    planner = _Planner(brief, workspace, settings, available_skills, engine)
    rejection = None
    for attempt in range(MAX_ATTEMPTS):
        reply = planner.request_plan(call, rejection, get_retry_temperature(engine.temperature, attempt))
        text = _extract_json(reply.text)
        try:
            plan = _parse_reply(text, is_truncated=reply.cut)
            validate(plan)
        except CrewError as error:
            if error.exit_code is not ExitCode.FAILED:
                raise  # not an error in the plan
            reason = error.cause
            rejection = _Rejection("" if reply.cut else text, reason)  # a model would repeat a truncated plan
        else:
            return plan
    rejected_file = ensure_state_directory(workspace) / "rejected_plan.json"
    write_atomically(rejected_file, text.encode(errors="replace"))
    cause = f"The manager wrote no usable plan in {MAX_ATTEMPTS} attempts. The last:\n{reason}"
    advice = f"Make the brief more specific and plan again, or fix {rejected_file} and run it with --plan."
    raise CrewError(cause, advice)


def save_plan(plan: Plan, file: Path, workspace: Path) -> Path | None:
    """Write `plan` to `file`. Return the backup path of the file's previous content, if any."""
    text = json.dumps(plan.model_dump(mode="json", exclude_defaults=True), indent=2, ensure_ascii=False)
    backup = None
    try:
        if os.path.isfile(file):
            backup = store_plan(workspace, file.read_bytes())
        file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(file, f"{text}\n".encode(errors="backslashreplace"))
    except OSError as error:
        raise CrewError(f"{file} cannot be written: {error.strerror}.", "Change the --out path.") from None
    return backup


def _extract_json(reply: str) -> str:
    """Strip the reasoning, prose or code fence around the JSON object in `reply`."""
    reply = strip_reasoning(reply)
    start, end = reply.find("{"), reply.rfind("}")
    return reply[start : end + 1] if 0 <= start < end else reply


def _parse_reply(text: str, *, is_truncated: bool) -> Plan:
    if is_truncated:
        cause = "The plan was cut off at the token limit (plan_max_tokens)."
        raise CrewError(f"{cause} It must be shorter: one for_each in place of repeated steps.", "")
    plan = parse_plan(text, "The reply")
    # The reply schema requires for_each in every step, so an empty list means none.
    steps = [step if step.for_each else step.model_copy(update={"for_each": None}) for step in plan.steps]
    return plan.model_copy(update={"steps": steps})


def _load_examples() -> Iterator[Message]:
    text = resources.files("crew.plan").joinpath("prompts/examples.toml").read_text("utf-8")
    for example in tomllib.loads(text)["example"]:
        request = render_prompt("crew.plan", "request.j2", excerpts=(), skills={}, rejection=None, **example)
        yield Message("user", request)
        yield Message("assistant", example["plan"])


class _Planner:
    def __init__(
        self, brief: str, workspace: Path, settings: Settings, skills: SkillSizes, engine: Engine
    ) -> None:
        self.brief, self.workspace, self.skills, self.engine = brief, workspace, skills, engine
        self.files = list_files(workspace)
        self.mentioned = find_mentioned_files(brief, self.files)
        self.schema = build_reply_schema(skills, search=bool(settings.searxng.endpoint))
        rules = render_prompt(
            "crew.plan",
            "planner.j2",
            budget=get_context_budget(settings, Role.INTERN),
            programs=settings.run.allowed_check_binaries,
            search=settings.searxng,
            skills=skills,
            max_skills=settings.skills.max_per_step,
        )
        self.preamble = (Message("system", rules), *_load_examples())
        preamble_chars = sum(len(message.content) for message in self.preamble)
        prompt_tokens = engine.num_ctx - min(engine.plan_max_tokens, engine.num_ctx // 3)
        self.max_chars = max(prompt_tokens * CHARS_PER_TOKEN - preamble_chars - len(brief), 0)

    def request_plan(self, call: Caller, rejection: _Rejection | None, temperature: float) -> Reply:
        """Call the model. The window is an estimate, so a rejected prompt is resent with less context."""
        for divisor in (2, 4, 4, 0, None):
            prompt = self._render_prompt(rejection)
            messages = (*self.preamble, Message("user", prompt))
            try:
                return call(Request(messages, self.engine.plan_max_tokens, temperature, self.schema))
            except EngineError as error:
                if error.kind is not ErrorKind.OVER_WINDOW:
                    raise
            self.max_chars = min(self.max_chars, len(prompt)) // divisor if divisor else 0
        cause = f"The brief, of {len(self.brief):,} characters, does not fit the manager's window."
        raise CrewError(cause, "Shorten it, or give the manager a larger window (num_ctx on Ollama).")

    def _render_prompt(self, rejection: _Rejection | None) -> str:
        if rejection:
            # A partial plan would mislead the model, so an oversized one is omitted.
            reply = rejection.reply if len(rejection.reply) <= self.max_chars // 2 else ""
            rejection = _Rejection(reply, rejection.reason[: max(self.max_chars // 4, 1000)])
        values = {
            "brief": self.brief,
            "skills": self.skills,
            "description_chars": self.max_chars // 5 // (len(self.skills) or 1),
            "rejection": rejection,
        }
        frame = render_prompt("crew.plan", "request.j2", listing="", excerpts=(), **values)
        max_chars = self.max_chars + len(self.brief) - len(frame)
        listing_chars = min(max_chars // 3 if self.mentioned else max_chars, MAX_LISTING_CHARS)
        paths = format_listing(self.files, listing_chars)
        excerpts = read_excerpts(self.workspace, self.mentioned, max_chars - len(paths))
        return render_prompt("crew.plan", "request.j2", listing=paths, excerpts=excerpts, **values)
