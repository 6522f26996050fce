"""The schema of plan.json. The descriptions are published in its JSON Schema."""

import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from crew.plan.step import Allowance
from crew.settings.schema import Role
from crew.workspace.globs import is_glob

MAX_STEPS = 100_000

Text = Annotated[str, Field(min_length=1)]
StepId = Annotated[int, Field(ge=0, le=2**53, strict=True)]


class PlanModel(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, defer_build=True, allow_inf_nan=False, serialize_by_alias=True
    )


class PlanCheck(PlanModel):
    """A check with its own timeout, or one that must fail."""

    run: Text = Field(description="One command. There is no shell: no pipes, redirections or variables.")
    timeout: float | None = Field(None, gt=0, description="In seconds. Default: run.check_timeout.")
    expect: Literal["pass", "fail"] = Field(
        "pass", description="'fail' passes only on exit code 1, to assert that something is absent."
    )


class PlanRename(PlanModel):
    """A file that the harness moves."""

    source: Text = Field(alias="from", description="The current path.")
    destination: Text = Field(alias="to", description="The new path, which must not exist.")


class PlanWebQuery(PlanModel):
    """A search that the harness runs for the executor."""

    query: Text = Field(description="The search terms.")
    fetch_top: int = Field(0, ge=0, description="The number of top results to fetch in full.")


class PlanStep(PlanModel):
    """One unit of work or, with for_each, one for each matching file."""

    id: StepId = Field(description="An integer that is unique in the plan.")
    title: Text = Field(description="A short label for progress output and the report.")
    executor: Role = Field(Role.INTERN, description="The role that runs it; manager if it needs judgment.")
    depends_on: list[StepId] = Field(
        [], description="Ids of earlier steps to wait for. Steps that share a file are ordered implicitly."
    )
    for_each: Text | list[Text] | None = Field(
        None,
        description="Globs; a leading ! excludes. The step runs once for each matching file, with {{item}}, "
        "{{dir}}, {{name}}, {{stem}} and {{slug}} substituted.",
    )
    containing: Text | None = Field(
        None, description="A regular expression. for_each selects only the files whose text matches."
    )
    split: bool = Field(False, description="Split an item over the context budget; one output per part.")
    context_files: list[Text] = Field(
        [], description="Files to include in the prompt. A glob also matches what earlier steps write."
    )
    encoding: Text | None = Field(
        None, description="The encoding, such as cp1252, of context files that are not UTF-8."
    )
    target_files: list[Text] = Field(
        [], description="The files to write; with tools, globs too. Optional if it only deletes or renames."
    )
    delete_files: list[Text] = Field([], description="Files that the harness deletes.")
    rename_files: list[PlanRename] = Field([], description="Files that the harness moves.")
    instructions: str = Field(
        "", description="The complete task, since the executor cannot ask. Required for a model step."
    )
    output_schema: dict[str, Any] | None = Field(
        None, description="A JSON Schema that the step's one target must satisfy. It can replace checks."
    )
    acceptance_checks: list[Text | PlanCheck] = Field(
        [], description="Commands that must all pass before changes are applied. They run without a shell."
    )
    must_fail_without: Text | None = Field(
        None, description="For generated tests: the checks must fail when this file's functions raise."
    )
    allow: list[Allowance] = Field(
        [],
        description="Changes to accept without the instructions naming each: deletions of content, "
        "or suppressions (new lint suppression and test skip markers).",
    )
    web_queries: list[PlanWebQuery] = Field([], description="Searches to include in the prompt.")
    skills: list[Text] = Field([], description="Names of skills to show the executor and the auditor.")
    audit: float = Field(
        1.0, ge=0, le=1, description="The fraction of for_each items to audit, plus all retried items."
    )
    collect: Literal["csv", "jsonl"] | None = Field(
        None,
        description="Join the JSON context files into the one target, with no model. "
        "With no context_files, it joins the targets of the steps in depends_on.",
    )
    reduce: bool = Field(False, description="Summarise context that exceeds the budget, in rounds.")
    tools: list[Text] = Field(
        [], description="Enables the agent loop: fs, shell, web, browser, or an MCP server's name."
    )

    @field_validator("containing")
    @classmethod
    def _validate_pattern(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except (re.error, RecursionError, OverflowError) as error:
            raise ValueError(f"is not a regular expression: {error}") from None
        return pattern

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, encoding: str | None) -> str | None:
        try:
            "a".encode(encoding or "utf-8")
        except (LookupError, ValueError):
            raise ValueError("is not a known text encoding, such as cp1252 or shift_jis") from None
        return encoding

    @property
    def globs(self) -> list[str]:
        return [self.for_each] if isinstance(self.for_each, str) else self.for_each or []

    @property
    def target_globs(self) -> list[str]:
        return list(filter(is_glob, self.target_files)) if self.tools else []

    @property
    def is_question(self) -> bool:
        """Whether the step has tools but writes no files, and so needs no checks."""
        return bool(self.tools) and not self.writes

    @property
    def collects_dependencies(self) -> bool:
        return bool(self.collect and self.depends_on and not self.context_files and self.for_each is None)

    @property
    def renamed_paths(self) -> list[str]:
        return [path for rename in self.rename_files for path in (rename.source, rename.destination)]

    @property
    def writes(self) -> list[str]:
        return [*self.target_files, *self.delete_files, *self.renamed_paths]


class Plan(PlanModel):
    """Work for LocalCrew. Paths are relative to the workspace."""

    schema_url: str | None = Field(None, alias="$schema", description="For editors; not used.", exclude=True)
    task: Text = Field(description="A one-line description of the plan.")
    steps: list[PlanStep] = Field(min_length=1, description="In order: a step may depend on earlier ones.")
    final_checks: list[Text | PlanCheck] = Field([], description="Commands to run after all steps.")
