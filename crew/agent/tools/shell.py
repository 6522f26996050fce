"""The `shell` tool: runs an allowed check program in the check sandbox."""

import shutil

from crew.agent.context import ToolContext
from crew.agent.models import Result, ToolError
from crew.agent.tool import build_tools
from crew.agent.tools.fs import HEADER_CHARS
from crew.plan.check_rules import find_check_errors
from crew.plan.commands import parse_command
from crew.text import clip_middle
from crew.workspace.project import build_check_path


def run_command(context: ToolContext, command: str) -> Result:
    """Run one program, with no pipes. What it writes to files is thrown away."""
    if errors := find_check_errors(command, for_each=False):
        raise ToolError(f"Not run. A command has the rules of a {errors[0]}")
    argv = parse_command(command).argv
    if argv[0] not in (allowed := context.settings.run.allowed_check_binaries):
        path = build_check_path(context.workspace, context.environment)
        usable = [program for program in allowed if shutil.which(program, path=path)]
        raise ToolError(f"That program is not allowed. These are: {' '.join(usable)}")
    result = context.run_command(context, argv)
    output = "\n".join(filter(None, (result.output, result.sandbox_hint)))
    header = {"timed_out": True} if result.exit_code is None else {"exit_code": result.exit_code}
    return Result(dict(header), clip_middle(output, context.output_chars - HEADER_CHARS))


TOOLS = build_tools("shell", run=run_command)
