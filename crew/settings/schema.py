"""Every setting, with its default. The descriptions become the settings reference."""

import os
import re
from enum import StrEnum
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from crew.settings import values
from crew.settings.values import EngineEndpoint, PathText, VariableName

_HOSTED_APIS = """
    api.openai.com api.anthropic.com openrouter.ai generativelanguage.googleapis.com api.mistral.ai
    codestral.mistral.ai api.groq.com api.together.xyz api.together.ai api.fireworks.ai api.deepseek.com
    api.x.ai api.perplexity.ai api.cerebras.ai api.cohere.ai api.cohere.com api.deepinfra.com api.sambanova.ai
    api.moonshot.ai router.huggingface.co openai.azure.com services.ai.azure.com
"""


def _is_hosted(endpoint: object) -> bool:
    """Return whether the unvalidated `endpoint` belongs to a known hosted API."""
    match = re.match(r"\s*https?://([\w.-]+)", str(endpoint).lower())
    host = f".{match[1].rstrip('.')}" if match else ""
    return any(host.endswith(f".{api}") for api in _HOSTED_APIS.split())


def _make_field(default: Any, description: str, **options: Any) -> Any:
    return Field(default=default, description=description, **options)


class Role(StrEnum):
    INTERN = "intern"
    MANAGER = "manager"


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, allow_inf_nan=False)


class Engine(Section):
    """One model on one server."""

    endpoint: EngineEndpoint = Field(
        description="The chat URL, ending in `/api/chat`, `/v1/chat/completions` or `/v1/messages`."
    )
    model: str = _make_field("", "The model's name. Empty selects the server's only model.")
    roles: tuple[Role, ...] = _make_field(
        (Role.INTERN,), "Its roles: `intern` executes steps, `manager` plans and audits."
    )
    tier: Literal["local", "paid"] = _make_field(
        "local",
        "`local` or `paid`. A paid engine gets work only when no local one can take it. "
        "Left out, it is `paid` at a well-known hosted API, such as OpenAI's, Anthropic's or OpenRouter's.",
    )
    enabled: bool = _make_field(True, "Whether it is used at all.")
    weight: PositiveFloat = _make_field(1, "Its share of calls among its tier's free engines.")
    slots: PositiveInt | Literal["auto"] = _make_field(
        "auto", "Concurrent requests, or `auto`. Engines on one server share the smallest number given."
    )
    api_key_env: VariableName = _make_field("", "The variable that holds its API key.")
    reply_format: Literal["text", "json"] = _make_field(
        "text", "How it returns files: `text` (fenced blocks) or `json`."
    )
    claims: tuple[Literal["structured_output", "tool_calls"], ...] = _make_field(
        (), "Capabilities that are verified before use: `structured_output`, `tool_calls`."
    )
    input_price: NonNegativeFloat = _make_field(0, "Price of a million prompt tokens.")
    output_price: NonNegativeFloat = _make_field(0, "Price of a million reply tokens.")
    timeout: PositiveFloat = _make_field(300, "Read timeout in seconds.")
    temperature: NonNegativeFloat = _make_field(0.1, "Sampling temperature.")
    num_ctx: PositiveInt = _make_field(
        24576, "Context window in tokens: requested from Ollama, and assumed if a server reports none."
    )
    max_tokens: PositiveInt = _make_field(8192, "Reply token limit for a step, as intern.")
    plan_max_tokens: PositiveInt = _make_field(8192, "Reply token limit for a plan.")
    audit_max_tokens: PositiveInt = _make_field(2048, "Reply token limit for an audit.")
    execute_max_tokens: PositiveInt = _make_field(8192, "Reply token limit for a step, as manager.")

    @model_validator(mode="before")
    @classmethod
    def _default_hosted_tier(cls, data: object) -> object:
        if isinstance(data, dict) and _is_hosted(data.get("endpoint")):
            return {"tier": "paid", **data}
        return data

    @property
    def protocol(self) -> Literal["ollama", "openai", "anthropic"]:
        path = urlsplit(self.endpoint).path.rstrip("/")
        if path.endswith("/api/chat"):
            return "ollama"
        return "anthropic" if path.endswith("/messages") else "openai"

    @property
    def host(self) -> str:
        """The server, as `name-port`. Engines with one host share its queue and its slots."""
        url = urlsplit(self.endpoint)
        name = "localhost" if url.hostname in ("127.0.0.1", "::1") else url.hostname
        return f"{name}-{url.port or (443 if url.scheme == 'https' else 80)}"

    def get_max_reply_tokens(self, executor: Role) -> int:
        return self.execute_max_tokens if executor is Role.MANAGER else self.max_tokens

    def get_reply_budget(self, executor: Role, window_tokens: int | None = None) -> int:
        """Return the reply's token limit, capped at half of the context `window`."""
        return min(self.get_max_reply_tokens(executor), (window_tokens or self.num_ctx) // 2)

    def apply_server_info(self, model: str, window_tokens: int | None) -> "Engine":
        """Return a copy with the `model` and `window` that the server reports. Ollama keeps its `num_ctx`."""
        keeps_window = self.protocol == "ollama" or not window_tokens
        return self.model_copy(
            update={"model": model, "num_ctx": self.num_ctx if keeps_window else window_tokens}
        )


class Intern(Engine):
    endpoint: EngineEndpoint = _make_field(
        "http://localhost:11434/api/chat", "The chat URL of the small model that does the steps."
    )
    model: str = _make_field("qwen3.5:9b", "The model's name on that server.")


class Manager(Engine):
    endpoint: EngineEndpoint = _make_field(
        "http://localhost:8000/v1/chat/completions", "The chat URL of the large model that plans and audits."
    )
    roles: tuple[Role, ...] = _make_field((Role.MANAGER,), "Its roles.")
    timeout: PositiveFloat = _make_field(600, "Read timeout in seconds.")
    temperature: NonNegativeFloat = _make_field(0.2, "Sampling temperature.")


class Searxng(Section):
    endpoint: values.SearchEndpoint = _make_field(
        "", "The search URL of a SearXNG server. Empty turns web research off."
    )
    timeout: PositiveFloat = _make_field(30, "Timeout in seconds for a search or a page.")
    max_results: PositiveInt = _make_field(5, "Results kept from each query.")
    page_chars: PositiveInt = _make_field(4000, "Characters kept from each fetched page.")
    max_queries_per_step: PositiveInt = _make_field(4, "Maximum `web_queries` per step.")
    max_fetch_top: NonNegativeInt = _make_field(3, "Largest `fetch_top` of a query.")
    max_page_bytes: PositiveInt = _make_field(262144, "Bytes downloaded from each page.")


class Skills(Section):
    dirs: tuple[PathText, ...] = _make_field(
        ("{workspace}/.claude/skills",),
        "Directories of `<name>/SKILL.md`. The first with a given name is used.",
    )
    max_skill_chars: PositiveInt = _make_field(6000, "Maximum characters in a skill.")
    max_per_step: NonNegativeInt = _make_field(2, "Maximum skills per step.")
    auto_propose: bool = _make_field(
        True, "Ask the manager for a skill after a run with a retry or a failure."
    )
    propose_attempt_chars: PositiveInt = _make_field(2500, "Characters per attempt in that call.")
    propose_max_tokens: PositiveInt = _make_field(4096, "Reply token limit for that call.")


class Precheck(Section):
    enabled: bool = _make_field(True, "Whether the intake hook gives advice.")
    min_prompt_chars: NonNegativeInt = _make_field(40, "Shorter prompts get no advice.")
    cjk_min_prompt_chars: NonNegativeInt = _make_field(10, "The limit for Japanese prompts.")
    scan_chars: PositiveInt = _make_field(2000, "Characters read from a prompt.")
    llm_escalation: bool = _make_field(
        False, "Let the intern veto the advice. Small models often veto wrongly."
    )
    llm_timeout: PositiveFloat = _make_field(5, "Timeout in seconds for that veto.")
    advisory_hint: str = _make_field("", "Custom text for the advice.")


CHECK_PROGRAMS = (
    "python3 python pytest grep test ls diff cat bash node npx npm tsc eslint prettier jest vitest "
    "ruff mypy pyright flake8 pylint black coverage go gofmt cargo rustc gcc g++ clang make "
    "javac java mvn gradle dotnet ruby rspec shellcheck jq wc cmp uv poetry pnpm yarn"
)


class Run(Section):
    ledger: PathText = _make_field(
        "~/.localcrew/ledger.jsonl", "The file that gets a JSON line for each run. Empty turns it off."
    )
    max_step_retries: NonNegativeInt = _make_field(2, "Attempts at a step after the first.")
    samples: PositiveInt = _make_field(
        1, "Maximum concurrent replies per attempt, in idle local slots.", le=16
    )
    max_transport_retries: NonNegativeInt = _make_field(
        2, "Retries after a server error. They do not count as attempts."
    )
    check_timeout: PositiveFloat = _make_field(120, "Default check timeout in seconds.")
    context_char_budget: PositiveInt | None = _make_field(
        None, "Characters of context and skills in a step. Unset: what the executor's window allows."
    )
    audit_file_char_budget: PositiveInt = _make_field(
        8000, "Characters of unchanged text that the auditor sees around a change."
    )
    self_audit: bool = _make_field(False, "Let a model audit its own work when no other is configured.")
    max_paid_tokens: NonNegativeInt = _make_field(1_000_000, "Tokens that a run may spend on paid engines.")
    allowed_check_binaries: tuple[str, ...] = _make_field(
        tuple(CHECK_PROGRAMS.split()), "The programs that a check may run."
    )


class Checks(Section):
    sandbox: bool = _make_field(
        True, "Confine checks. With `false`, code that a model wrote runs with your privileges."
    )
    network: bool = _make_field(False, "Let checks use the network.")
    readable: tuple[PathText, ...] = _make_field(
        (),
        "Paths outside the repository that checks may read, such as a linked dependency. "
        "A relative one starts at the workspace.",
    )
    writable: tuple[values.WritableDirectory, ...] = _make_field(
        (), "Git-ignored directories, such as a build cache, whose writes persist."
    )
    env: tuple[VariableName, ...] = _make_field((), "Additional variables passed to checks.")
    parallel: PositiveInt = Field(
        default_factory=lambda: os.cpu_count() or 1, description="Concurrent checks. Unset: one per core."
    )


BUILT_IN_TOOLS = {
    "fs": "read, search and edit files",
    "shell": "run a program",
    "web": "search the web and fetch pages",
    "browser": "use a web page",
}


class McpServer(Section):
    """An MCP server with the stdio transport."""

    command: tuple[str, ...] = Field(min_length=1)
    description: str = ""
    env: tuple[VariableName, ...] = ()


class Agent(Section):
    max_turns: PositiveInt = _make_field(30, "Maximum turns per step, corrections included.")
    max_tokens: PositiveInt = _make_field(400_000, "Maximum prompt and reply tokens per step.")
    max_output_chars: PositiveInt = _make_field(
        6000, "Maximum characters of a tool result. A small window lowers it."
    )
    tool_timeout: PositiveFloat = _make_field(
        60, "Timeout in seconds for file search, browser and MCP tools."
    )
    on_demand: bool = _make_field(True, "Show a namespace's tools only once the model has loaded it.")
    constrained: bool = _make_field(
        True, "Send the loaded tools' schema with each turn. Replies are validated anyway."
    )
    browser: str = _make_field("", "The Chromium executable. Empty searches PATH.")
    mcp: dict[str, McpServer] = Field(
        default_factory=dict,
        description="MCP servers, by the name of their namespace. See [tools](tools.md).",
    )

    @field_validator("mcp")
    @classmethod
    def _validate_server_names(cls, servers: dict[str, McpServer]) -> dict[str, McpServer]:
        for name in servers:
            if name in BUILT_IN_TOOLS or not name.replace("-", "_").isidentifier():
                raise ValueError(f"{name!r} must be one word, other than {', '.join(BUILT_IN_TOOLS)}")
        return servers

    @property
    def namespaces(self) -> dict[str, str]:
        """The description of each tool namespace, by name."""
        return BUILT_IN_TOOLS | {name: server.description for name, server in self.mcp.items()}


class Redis(Section):
    url: values.RedisUrl = _make_field(
        "", "An external Redis, for several machines. Empty starts an embedded one.", repr=False
    )
    node: str = _make_field("", "The name of the machine that holds the workspace. Empty means this one.")


class Settings(Section):
    intern: Intern = Field(default_factory=Intern, description="The engine that does the steps.")
    manager: Manager = Field(default_factory=Manager, description="The engine that plans and audits.")
    engines: dict[str, Engine] = Field(default_factory=dict, description="More engines, by name.")
    searxng: Searxng = Field(default_factory=Searxng, description="Web research.")
    skills: Skills = Field(default_factory=Skills, description="Skills, and proposals for new ones.")
    precheck: Precheck = Field(default_factory=Precheck, description="The intake hook for Claude Code.")
    run: Run = Field(default_factory=Run, description="Retries, budgets and the ledger.")
    checks: Checks = Field(default_factory=Checks, description="The sandbox in which checks run.")
    agent: Agent = Field(default_factory=Agent, description="Steps with tools.")
    redis: Redis = Field(default_factory=Redis, description="Where runs keep their state.")

    @property
    def fleet(self) -> dict[str, Engine]:
        """Every enabled engine, by name."""
        engines_by_name = {"intern": self.intern, "manager": self.manager, **self.engines}
        return {name: engine for name, engine in engines_by_name.items() if engine.enabled}


SECTIONS: dict[str, type[Section]] = {
    name: field.annotation
    for name, field in Settings.model_fields.items()
    if isinstance(field.annotation, type) and issubclass(field.annotation, Section)
}
