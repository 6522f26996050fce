"""The `crew` entry point. Commands import their dependencies lazily, to keep start-up fast."""

import atexit
import gc
import io
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option
from typer.core import TyperGroup

from crew import __version__
from crew.cli import (
    agent,
    changes,
    demo,
    fleet,
    history,
    machines,
    mapping,
    planning,
    reports,
    running,
    serve,
    setup,
    skills,
    stack,
    status,
)
from crew.cli.output import print_json, print_line
from crew.errors import ExitCode, to_user_error, validate_unicode

COMMAND_GROUPS: dict[str, dict[str, Callable[..., None]]] = {
    "Get started": {"demo": demo.run_demo, "init": setup.initialise_config},
    "Write a plan": {
        "brief": planning.print_brief,
        "schema": planning.print_schema,
        "plan": planning.generate_plan,
    },
    "Start a run": {
        "run": running.run_plan,
        "submit-plan": running.run_plan,
        "map": mapping.map_files,
        "agent": agent.run_agent,
    },
    "Monitor a run": {
        "status": status.show_status,
        "console": history.open_console,
        "log": history.show_log,
        "cancel": status.cancel_run,
    },
    "Handle failed steps": {
        "retry": running.retry_steps,
        "skip": changes.skip_steps,
        "apply": changes.apply_attempt,
        "audit": running.audit_step,
    },
    "Review results": {
        "report": reports.show_report,
        "diff": changes.show_diff,
        "undo": changes.undo_run,
        "replay": history.replay_run,
        "stats": reports.show_stats,
    },
    "Manage skills": {
        "skills": skills.list_skills,
        "propose-skill": skills.propose_skill,
        "approve-skill": skills.approve_skill,
        "reject-skill": skills.reject_skill,
    },
    "Diagnose engines": {
        "health": fleet.show_health,
        "doctor": fleet.run_doctor,
        "models": fleet.list_models,
        "tune": fleet.tune_engine,
    },
    "Run services": {
        "up": stack.start_stack,
        "down": stack.stop_stack,
        "worker": machines.run_worker,
        "dashboard": machines.run_dashboard,
        "serve": serve.serve_http,
        "mcp": serve.serve_mcp,
    },
}
_HELP_OVERRIDES = {"submit-plan": "Like run, but return as soon as the plan is queued."}


class _GroupedCommands(TyperGroup):
    """Lists the commands by task. Typer's own help panels need Rich, which is slow to import."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        max_chars = formatter.width - width - 6
        for title, names in COMMAND_GROUPS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(name.ljust(width), self.commands[name].get_short_help_str(max_chars)) for name in names]
                )


app = typer.Typer(
    cls=_GroupedCommands,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _commands in COMMAND_GROUPS.values():
    for _name, _command in _commands.items():
        app.command(_name, help=_HELP_OVERRIDES.get(_name))(_command)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print_line(f"crew {__version__}")
        raise typer.Exit


@app.callback(invoke_without_command=True)
def _handle_global_options(
    context: typer.Context,
    config: Annotated[Path | None, Option(metavar="FILE", help="A TOML or JSON settings file.")] = None,
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
    self_test: Annotated[
        bool, Option("--self-test", help="Show each role's engines; call no model.")
    ] = False,
    as_json: Annotated[bool, Option("--json", hidden=True)] = False,
) -> None:
    """Delegate bulk file work to local models, and apply only verified changes."""
    context.obj = config
    if self_test:
        fleet.run_self_test(context, as_json)
    if as_json:
        context.fail("--json must follow the command.")
    if not context.invoked_subcommand:
        context.fail("Missing command.")


def main(args: list[str] | None = None) -> None:
    # Imports and large plans allocate many objects but little garbage, and exit needs no collection.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        for argument in sys.argv[1:] if args is None else args:
            validate_unicode(argument, "An argument", ExitCode.USAGE)
        app(args, prog_name="crew")
    except Exception as error:
        user_error = to_user_error(error)
        if "--json" in (args or sys.argv):
            print_json({"error": user_error.cause, "cure": user_error.remediation})
        print_line(user_error.cause, colour="red", error=True)
        print_line(user_error.remediation, error=True)
        sys.exit(user_error.exit_code)


def submit_plan() -> None:
    """Run `crew submit-plan` as a standalone program, which accepts --config at any position."""
    args = sys.argv[1:]
    for position, arg in enumerate(args):
        if arg.partition("=")[0] == "--config":
            end = position + (1 if "=" in arg else 2)
            return main([*args[position:end], "submit-plan", *args[:position], *args[end:]])
    return main(["submit-plan", *args])
