"""Base application of the live console and the replay, which differ in how they advance the view model."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import ClassVar

from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container
from textual.notifications import SeverityLevel
from textual.widgets import Footer, Static

from crew.console import pages, panels
from crew.console.dialogs import MenuDialog, SearchDialog
from crew.console.pages import PAGES, RUN, SLOTS, Line
from crew.console.view_model import RunViewModel
from crew.console.widgets import Page, StepList
from crew.errors import CrewError, to_user_error
from crew.history.run_archive import StoredRun, find_stored_run, list_stored_runs
from crew.reports.transcript import SectionType
from crew.state.connection import RedisError
from crew.state.fleet_store import WorkerRegistration
from crew.state.live_replies import PartialReply
from crew.text import escape_controls, to_one_line

TICK_SECONDS, READ_SECONDS = 0.15, 0.1
MAX_RUNS = 20
Menu = Mapping[str, Callable[[], None]]  # the callback of each label


class ConsoleApp(App[None]):
    CSS_PATH = "console.tcss"
    ENABLE_COMMAND_PALETTE = False
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (140, "-wide")]  # noqa: RUF012 - as Textual declares it
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("f", "filter", "filter"),
        Binding("slash", "search", "find"),
        Binding("enter", "zoom", "zoom"),
        Binding("o", "runs", "runs"),
        Binding("q", "quit", "quit"),
        Binding("ctrl+c", "quit", show=False, priority=True),
        Binding("escape", "reset", show=False),
        Binding("left", "switch_page(-1)", show=False),
        Binding("right", "switch_page(1)", show=False),
        *(Binding(str(digit), f"page('{name}')", show=False) for digit, name in enumerate(PAGES, 1)),
    ]

    def __init__(self, workspace: Path, run: str) -> None:
        super().__init__()
        self.workspace = workspace
        self.view_model = RunViewModel(find_stored_run(workspace, run))
        self.timestamp = 0.0  # Unix time of the displayed state
        self.is_live = True
        self.partial_reply: PartialReply | None = None
        self.engine_workers: Mapping[str, WorkerRegistration] = {}
        self.step_list = StepList(
            lambda key, width: panels.render_step_row(self.view_model, key, self.timestamp, width)
        )
        self.page, self._panes = Page(), Container(id="panes")
        self._header, self._status = Static(id="header"), Static(id="status")
        self.page_name: str = SectionType.REPLY
        self._filter, self._query = "all", ""
        self._last_inputs: dict[str, object] = {}
        self._error: CrewError | OSError | None = None

    def run_app(self) -> None:
        self.run()
        if self._error:
            raise self._error

    def update_view_model(self) -> None:
        """Advance the view model and the displayed timestamp."""
        raise NotImplementedError

    def get_mode(self) -> str:
        raise NotImplementedError

    def open_run(self, record: StoredRun) -> None:
        self.view_model, self.step_list.is_following = RunViewModel(record), True

    def compose(self) -> ComposeResult:
        yield self._header
        yield self._status
        with self._panes:
            yield self.step_list
            yield self.page
        yield Footer(compact=True)

    def on_mount(self) -> None:
        self.set_interval(TICK_SECONDS, self.handle_tick)
        self.call_after_refresh(self.handle_tick)

    def handle_tick(self) -> None:
        try:
            self.update_view_model()
            self.draw_widgets()
        except (CrewError, OSError) as error:
            self._error = error
            self.exit()

    def draw_widgets(self) -> None:
        """Redraw only the widgets whose inputs have changed."""
        model = self.view_model
        state = (model, model.revision, self.is_live, self.size)
        header = f"{self.get_mode()}  {pages.format_clock(model.get_elapsed_seconds(self.timestamp))}  "
        if self._has_changed("header", header, state):
            task = Text.assemble((header, "bold"), to_one_line(model.run.task))
            task.truncate(max(1, self.size.width - len(model.run.run_id) - 3), overflow="ellipsis", pad=True)
            self._header.update(task.append(f" {to_one_line(model.run.run_id)}", "dim"), layout=False)
            self.step_list.refresh()
        if self._has_changed("status", state, self.engine_workers):
            lines = panels.render_status(model.run, self.size.width - 2, is_live=self.is_live)
            lines += panels.render_engines(model.run, self.engine_workers)
            self._status.update(Text("\n").join(lines), layout=self._has_changed("height", len(lines)))
        streaming_step = self.partial_reply and self.partial_reply.step
        followed = self.step_list.is_following and (self.page_name, streaming_step)
        if self._has_changed("steps", state, self._filter, self._query, followed):
            self._draw_steps()
        self._draw_page(state, header)

    def _has_changed(self, name: str, *inputs: object) -> bool:
        previous, self._last_inputs[name] = self._last_inputs.get(name), inputs
        return previous != inputs

    def _draw_steps(self) -> None:
        matches_filter, query = panels.FILTERS[self._filter], self._query.casefold()
        keys = [
            key
            for key, outcome in self.view_model.run.steps.items()
            if matches_filter(outcome.status) and (not query or query in f"{key} {outcome.title}".casefold())
        ]
        selected = self._get_followed_step() if self.step_list.is_following else self.step_list.selected_key
        self.step_list.set_keys(keys, selected)
        query_suffix = f" with “{to_one_line(self._query, 30)}”" if query else ""
        self.step_list.border_title = Text(f"{self._filter} steps{query_suffix}: {len(keys):,}")

    def _get_followed_step(self) -> str:
        """Return the streaming step, else an ended run's first failure, else this page's latest step."""
        model = self.view_model
        if self.partial_reply:
            return self.partial_reply.step
        failed = (key for key, outcome in model.run.steps.items() if outcome.status.has_failed)
        if model.run.ending and (key := next(failed, None)):
            return key
        return model.latest_steps.get(self.page_name) or self.step_list.selected_key

    def _draw_page(self, state: object, header: str) -> None:
        model, page, name, key = self.view_model, self.page, self.page_name, self.step_list.selected_key
        reply = self.partial_reply if self.partial_reply and self.partial_reply.step == key else None
        is_step_page = name not in (SLOTS, RUN)
        if is_new := self._has_changed("selection", model, name, is_step_page and key, reply is None):
            subtitle = f"step {to_one_line(key, 50)}"
            subtitle += f", {to_one_line(reply.engine)} is writing" if reply else ""
            page.border_title = panels.render_tabs(PAGES, name)
            page.border_subtitle = Text(subtitle if is_step_page and key else "")
        if is_step_page:
            if not self._has_changed("page", model, name, key, len(model.offsets.get(key, ())), reply):
                return
            lines = pages.render_step_page(model, key, SectionType(name), reply)
        elif not self._has_changed("page", name, state, header, page.width):
            return
        elif name == RUN:
            lines = pages.render_run_page(model)
        else:
            lines = pages.render_slots_page(model, self.timestamp, page.width)
        was_at_end = page.scroll_y >= page.max_scroll_y
        page.set_lines(lines)
        if reply and name == SectionType.REPLY and (is_new or was_at_end):
            page.scroll_end(animate=False, immediate=True)
        elif is_new:
            page.scroll_home(animate=False, immediate=True)

    def on_step_list_moved(self) -> None:
        self.draw_widgets()

    def action_page(self, name: str) -> None:
        self.page_name = name
        self.draw_widgets()

    def action_switch_page(self, delta: int) -> None:
        self.action_page(PAGES[(PAGES.index(self.page_name) + delta) % len(PAGES)])

    def action_filter(self) -> None:
        names = list(panels.FILTERS)
        self._filter = names[(names.index(self._filter) + 1) % len(names)]
        self.draw_widgets()

    def action_search(self) -> None:
        def set_query(text: str | None) -> None:
            self._query = self._query if text is None else text.strip()

        self.push_screen(SearchDialog(), set_query)

    def action_zoom(self) -> None:
        self._panes.toggle_class("zoomed")
        (self.page if self._panes.has_class("zoomed") else self.step_list).focus()

    def action_reset(self) -> None:
        if self._panes.has_class("zoomed"):
            self.action_zoom()
        else:
            self._filter, self._query, self.step_list.is_following = "all", "", True

    def action_runs(self) -> None:
        with self.notify_on_error():
            recent = list_stored_runs(self.workspace)[:MAX_RUNS]
            menu = {self._format_run_label(record): partial(self.open_run, record) for record in recent}
            self.show_menu("Open a run", menu)

    def show_menu(self, title: str, menu: Menu, review: Sequence[Line] = ()) -> None:
        def handle_choice(index: int | None) -> None:
            if index is not None:
                with self.notify_on_error():
                    list(menu.values())[index]()

        self.push_screen(MenuDialog(title, list(menu), review), handle_choice)

    def _format_run_label(self, record: StoredRun) -> str:
        with suppress(CrewError):
            if run := record.read_state():
                status = panels.format_status(run, is_live=self.is_live and record.is_latest)
                return f"{record.run_id} {to_one_line(run.task, 18):18} {status}"
        return f"{record.run_id} (unreadable)"

    @contextmanager
    def notify_on_error(self) -> Iterator[None]:
        try:
            yield
        except (CrewError, OSError, RedisError) as error:
            self.show_message(str(to_user_error(error)), is_error=True)

    def show_message(self, text: str, *, is_error: bool = False) -> None:
        severity: SeverityLevel = "error" if is_error else "information"
        self.notify(escape_controls(text), severity=severity, timeout=8, markup=False)
