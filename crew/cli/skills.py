"""The `skills`, `propose-skill`, `approve-skill` and `reject-skill` commands."""

from typing import Annotated

from typer import Option

from crew.cli.options import CWD, AsJson, Engines, OneStep, PlanFile, Workspace, split_names
from crew.cli.output import print_json, print_line, print_result, print_warning

Name = Annotated[str, Option(metavar="X", help="The proposal's name.")]


def list_skills(workspace_context: Workspace = CWD, as_json: AsJson = False) -> None:
    """List available skills and pending proposals."""
    from crew.skills.listing import read_skill_listing

    listing = read_skill_listing(workspace_context.workspace, workspace_context.settings)
    print_result(as_json, listing, "\n".join(listing.format_lines()))


def propose_skill(
    step: OneStep, workspace_context: Workspace = CWD, engines: Engines = "", as_json: AsJson = False
) -> None:
    """Have the manager propose a skill from failed attempts."""
    from crew.runs.skill_proposal import propose_skill_for_step

    text = "The manager proposed no skill."
    if name := propose_skill_for_step(workspace_context, step, split_names(engines)):
        text = f"Proposed {name}. Read .crew/skill_proposals/{name}/SKILL.md, then decide:\n"
        text += f"  crew approve-skill --name {name}\n  crew reject-skill --name {name}"
    print_result(as_json, {"proposal": name}, text)


def approve_skill(
    name: Name,
    workspace_context: Workspace = CWD,
    plan: PlanFile = None,
    force: Annotated[bool, Option("--force", help="Replace an existing skill of that name.")] = False,
    attach: Annotated[list[int] | None, Option(metavar="N", help="Add it to this step. Repeatable.")] = None,
    as_json: AsJson = False,
) -> None:
    """Move a skill proposal to .claude/skills."""
    from crew.runs.skill_approval import approve_proposal

    approved = approve_proposal(workspace_context, name, force=force, steps=attach or (), plan=plan)
    if as_json:
        print_json(approved)
        return
    print_line(f"Approved {name}: {approved.file}")
    if steps := ", ".join(map(str, approved.attached)):
        print_line(f"Attached to step {steps}. The plan's sha256 is now {approved.plan_sha[:12]}.")
    if approved.warning:
        print_warning(f"Warning: the plan now fails pre-flight.\n{approved.warning}")
    elif approved.resumable:
        print_line("Continue with: crew run --resume")


def reject_skill(name: Name, workspace_context: Workspace = CWD, as_json: AsJson = False) -> None:
    """Delete a skill proposal."""
    from crew.runs.skill_approval import reject_proposal

    reject_proposal(workspace_context, name)
    print_result(as_json, {"rejected": name}, f"Rejected {name}.")
