"""The `doctor`, `health`, `models` and `tune` commands, and `--self-test`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from crew.cli.options import CWD, AsJson, Workspace, open_workspace
from crew.cli.output import print_json, print_line, print_result
from crew.errors import ExitCode
from crew.text import to_one_line

if TYPE_CHECKING:
    from crew.diagnostics.engine_status import EngineStatus
    from crew.diagnostics.health import ComponentStatus
    from crew.diagnostics.roles import RoleAssignment
    from crew.engines.tuning import CurvePoint

_CLAIMS = {True: "proven", False: "NOT proven", None: "not tried"}
_SLOT_SOURCES = {"settings": "as set", "server": "the server's figure", "measured": "auto"}


def run_doctor(workspace_context: Workspace = CWD, as_json: AsJson = False) -> None:
    """Test every engine and service in depth. Covers claims, Redis, workers, the sandbox and search."""
    from crew.diagnostics.health import CheckDepth, run_diagnostics

    result = run_diagnostics(workspace_context, CheckDepth.MODEL_CALLS)
    if as_json:
        sections = {"parts": result.components, "engines": result.engines, "roles": result.roles}
        print_json({"ok": result.ok, **sections})
    else:
        _print_components(result.components)
        for engine in result.engines:
            print_line(f"\n{_format_ok(engine.ok)} {engine.name}", colour=None if engine.ok else "red")
            _print_table([(" " * 4, label, value) for label, value in _list_engine_details(engine) if value])
        print_line()
        _print_roles(result.roles)
    _exit_with_status(result.ok)


def show_health(workspace_context: Workspace = CWD, as_json: AsJson = False) -> None:
    """Check that the engines and services are reachable."""
    from crew.diagnostics.health import check_health

    components = check_health(workspace_context)
    print_json(components) if as_json else _print_components(components)
    _exit_with_status(all(component.ok for component in components))


def list_models(workspace_context: Workspace = CWD, as_json: AsJson = False) -> None:
    """List engines with their recent speed and success rate."""
    from crew.diagnostics.health import CheckDepth, run_diagnostics

    engines = run_diagnostics(workspace_context, CheckDepth.ENGINES).engines
    if as_json:
        print_json(engines)
        return
    headers = ("ENGINE", "MODEL", "ROLES", "TIER", "WINDOW", "BUSY", "TOKENS/S", "CALLS", "STEPS", "STATE")
    _print_table([headers, *map(_build_model_row, engines)])
    for engine in engines:
        if not engine.ok:
            print_line(f"\n{engine.name}: {engine.fault}\n{engine.cure}")


def run_self_test(context: typer.Context, as_json: bool) -> None:
    from crew.diagnostics.health import CheckDepth, run_diagnostics

    roles = run_diagnostics(open_workspace(context), CheckDepth.ENGINES).roles
    ok = all(role.ok for role in roles)
    print_json(roles) if as_json else _print_roles(roles)
    if not (ok or as_json):
        print_line("`crew doctor` shows each engine and how to fix it.")
    _exit_with_status(ok)


def tune_engine(
    engine: Annotated[str, Argument(metavar="ENGINE", help="Default: the first local intern.")] = "",
    max_slots: Annotated[int, Option(metavar="N", min=1, max=256, help="The highest concurrency.")] = 64,
    tokens: Annotated[int, Option(metavar="N", min=1, help="The reply length of each call.")] = 64,
    workspace_context: Workspace = CWD,
    as_json: AsJson = False,
) -> None:
    """Benchmark an engine and recommend a slot count. Measures 1, 2, 4 ... concurrent calls."""
    from crew.diagnostics.tune import tune_engine

    rates: list[float] = []

    def print_point(point: "CurvePoint") -> None:
        if not rates:
            print_line("SLOTS  TOKENS/S  A CALL  LONGEST WAIT    GAIN", error=as_json)
        rates.append(point.tokens_a_second)
        gain = rates[-1] / rates[0]
        figures = f"{point.tokens_a_second:8,.0f}  {point.seconds_a_call:5.1f}s  {point.longest_wait:11.1f}s"
        bar = "#" * min(round(2 * gain), 64)
        print_line(f"{point.slots:5}  {figures}  {gain:5.1f}x  {bar}", error=as_json)

    result = tune_engine(
        workspace_context, engine, max_slots=max_slots, reply_tokens=tokens, on_point=print_point
    )
    heading = f"\n{result.engine} ({result.model}) does best at {result.best_slots} at once."
    print_result(as_json, result, "\n".join([heading, *result.advice]))


def _list_engine_details(engine: "EngineStatus") -> list[tuple[str, str]]:
    key = f"from {engine.key_variable}" if engine.key_found else f"none in {engine.key_variable}"
    speed = engine.tokens_a_second
    return [
        ("server", f"{engine.server} at {engine.endpoint}"),
        ("model", engine.model),
        ("roles", f"{', '.join(engine.roles)} ({engine.tier})"),
        ("window", f"{engine.window:,} tokens" if engine.window else ""),
        ("slots", f"{engine.slots} ({_SLOT_SOURCES[engine.slots_from]}), {engine.busy} busy"),
        ("worker", engine.worker and f"on {engine.worker}"),
        ("key", engine.key_variable and key),
        ("claims", ", ".join(f"{claim} {_CLAIMS[state]}" for claim, state in engine.claims.items())),
        ("lately", f"{speed:,.0f} tokens/s a call, {engine.calls_answered}% answered" if speed else ""),
        ("fault", engine.fault),
        ("cure", engine.cure),
    ]


def _build_model_row(engine: "EngineStatus") -> tuple[str, ...]:
    names = (engine.name, engine.model or "-", ",".join(engine.roles), engine.tier)
    window_text, speed = _format_number(engine.window), _format_number(engine.tokens_a_second)
    rates = (_format_number(rate, "%") for rate in (engine.calls_answered, engine.steps_done))
    return (*names, window_text, f"{engine.busy}/{engine.slots}", speed, *rates, _format_ok(engine.ok))


def _format_number(value: float | None, unit: str = "") -> str:
    return "-" if value is None else f"{value:,.0f}{unit}"


def _print_components(components: list["ComponentStatus"]) -> None:
    width = max(len(component.name) for component in components)
    for component in components:
        colour = None if component.ok else "red"
        print_line(f"{_format_ok(component.ok)} {component.name:{width}}  {component.state}", colour=colour)
        if component.cure:
            print_line(f"{'':{width + 8}}{component.cure}")


def _print_roles(roles: list["RoleAssignment"]) -> None:
    _print_table([(f"{_format_ok(r.ok)} {r.role}", ", ".join(r.engines) or "nobody", r.note) for r in roles])


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    cells = [[cell if cell.isprintable() else to_one_line(cell, 1000) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print_line("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def _format_ok(ok: bool) -> str:
    return "ok   " if ok else "FAULT"


def _exit_with_status(ok: bool) -> None:
    raise typer.Exit(ExitCode.DONE if ok else ExitCode.MISCONFIGURED)
