"""Scrollable widgets that render only their visible rows."""

from collections.abc import Callable
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from crew.console.pages import Line
from crew.text import escape_controls


class _VirtualList(ScrollView, can_focus=True):
    @property
    def width(self) -> int:
        return max(1, self.scrollable_content_region.width)

    def render_row(self, index: int) -> Text:
        raise NotImplementedError

    def render_line(self, y: int) -> Strip:
        index = y + self.scroll_offset.y
        text = self.render_row(index) if index < self.virtual_size.height else Text()
        segments = Text.assemble(text).render(self.app.console)
        return Strip(segments).apply_style(self.rich_style).crop_extend(0, self.width, self.rich_style)

    def set_row_count(self, row_count: int) -> None:
        self.virtual_size = Size(0, row_count)
        self.refresh()


class StepList(_VirtualList):
    COMPONENT_CLASSES: ClassVar[set[str]] = {"step-list--cursor"}
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)", show=False),
        Binding("down,j", "move(1)", show=False),
        Binding("pageup", "move_page(-1)", show=False),
        Binding("pagedown", "move_page(1)", show=False),
        Binding("home", "move(-1000000)", show=False),
        Binding("end", "move(1000000)", show=False),
    ]

    class Moved(Message):
        """Posted when the user moves the cursor."""

    def __init__(self, render_step: Callable[[str, int], Text]) -> None:
        super().__init__()
        self._render_step = render_step
        self.keys: list[str] = []
        self.is_following = True  # the cursor tracks the active step until the user moves it
        self._cursor = 0

    @property
    def selected_key(self) -> str:
        return self.keys[self._cursor] if self.keys else ""

    def set_keys(self, keys: list[str], selected_key: str) -> None:
        previous = self._cursor
        self.keys = keys
        nearest = max(0, min(previous, len(keys) - 1))
        self._cursor = keys.index(selected_key) if selected_key in keys else nearest
        self.set_row_count(len(keys))
        if self._cursor != previous:
            self.scroll_to(y=self._cursor - 1, animate=False, immediate=True)

    def render_row(self, index: int) -> Text:
        text = self._render_step(self.keys[index], self.width)
        if index == self._cursor:
            text = Text("▸").append(text[1:])
            text.stylize(self.get_component_rich_style("step-list--cursor", partial=True))
        return text

    def action_move(self, delta: int) -> None:
        self.is_following = False
        self._cursor = max(0, min(self._cursor + delta, len(self.keys) - 1))
        self._scroll_to_cursor()
        self.refresh()
        self.post_message(self.Moved())

    def action_move_page(self, pages: int) -> None:
        self.action_move(pages * self.scrollable_content_region.height)

    def on_click(self, click: events.Click) -> None:
        if offset := click.get_content_offset(self):
            self.action_move(offset.y + self.scroll_offset.y - self._cursor)

    def on_resize(self) -> None:
        self.call_after_refresh(self._scroll_to_cursor)

    def _scroll_to_cursor(self) -> None:
        self.scroll_to_region(Region(0, self._cursor, 1, 1), animate=False, immediate=True)


class Page(_VirtualList):
    """Shows wrapped plain text; markup and control characters are never interpreted."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[Line] = []
        self._rows: list[Line] = []
        self._wrapped: dict[str, list[str]] = {}
        self._wrap_width = 0

    def set_lines(self, lines: list[Line]) -> None:
        if lines == self.lines and self._wrap_width == self.width:
            return
        cache = self._wrapped if self._wrap_width == self.width else {}
        self.lines, self._rows, self._wrapped, self._wrap_width = lines, [], {}, self.width
        for text, style in lines:
            for line in escape_controls(text).split("\n"):
                rows = self._wrapped[line] = cache.get(line) or self._wrap_line(line.expandtabs(4))
                self._rows += (Line(row, style) for row in rows)
        self.set_row_count(len(self._rows))

    def render_row(self, index: int) -> Text:
        return Text(*self._rows[index])

    def on_resize(self) -> None:
        self.set_lines(self.lines)

    def _wrap_line(self, line: str) -> list[str]:
        if line.isascii() and len(line) <= self.width:
            return [line]
        return [row.plain for row in Text(line).wrap(self.app.console, self.width)]
