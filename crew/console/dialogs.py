"""The console's modal dialogs."""

from collections.abc import Sequence
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.widgets import Input, OptionList

from crew.console.pages import Line
from crew.console.widgets import Page
from crew.text import to_one_line


class MenuDialog(ModalScreen[int]):
    """Returns the index of the selected option, and shows any `review` text above the options."""

    BINDINGS: ClassVar[list[BindingType]] = [("escape,q", "dismiss")]
    AUTO_FOCUS = "OptionList"

    def __init__(self, question: str, options: Sequence[str], review: Sequence[Line] = ()) -> None:
        super().__init__()
        self._question, self._options, self._review = question, options, list(review)

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog tall" if self._review else "dialog") as box:
            box.border_title = Text(to_one_line(self._question))
            box.border_subtitle = "tab scrolls the text, " * bool(self._review) + "enter selects, esc closes"
            if self._review:
                page = Page()
                page.lines = self._review
                yield page
            yield OptionList(*(Text(to_one_line(option)) for option in self._options))

    def on_option_list_option_selected(self, selected: OptionList.OptionSelected) -> None:
        self.dismiss(selected.option_index)


class SearchDialog(ModalScreen[str]):
    BINDINGS: ClassVar[list[BindingType]] = [("escape", "dismiss")]

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as box:
            box.border_title = "Search step ids and titles"
            yield Input()

    def on_input_submitted(self, submitted: Input.Submitted) -> None:
        self.dismiss(submitted.value)
