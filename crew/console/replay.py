"""`crew replay`: applies a run's events by a clock that can be paused, stepped and accelerated."""

import math
import time
from pathlib import Path
from typing import ClassVar

from textual.binding import Binding, BindingType

from crew.console.app import READ_SECONDS, ConsoleApp
from crew.history.run_archive import StoredRun
from crew.workflow.events import RunStarted


class ReplayConsole(ConsoleApp):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("space", "pause", "pause"),
        Binding("n", "step", "step"),
        Binding("e", "to_end", "end"),
        Binding("b", "restart", "restart"),
        Binding("plus,equals_sign", "speed(2)", "speed", key_display="+-"),
        Binding("minus", "speed(0.5)", show=False),
    ]

    def __init__(self, workspace: Path, run: str, speed: float) -> None:
        super().__init__(workspace, run)
        self.speed = speed
        self.is_paused = self._is_seeking_end = False
        self._last_tick = time.monotonic()

    def open_run(self, record: StoredRun) -> None:
        super().open_run(record)
        self.timestamp, self._is_seeking_end = 0, False

    def get_mode(self) -> str:
        return "END" if not self.is_live else "PAUSED" if self.is_paused else f"REPLAY {self.speed:g}x"

    def update_view_model(self) -> None:
        model, now = self.view_model, time.monotonic()
        delta_seconds, self._last_tick = now - self._last_tick, now
        if self.is_paused:
            model.apply_events(count=0)
        else:
            if not model.last_event or model.run.ending or isinstance(model.next_event, RunStarted):
                self._apply_events(1)  # skip idle time between executions, when `crew plan` may log events
            target = math.inf if self._is_seeking_end else self.timestamp + delta_seconds * self.speed
            model.apply_events(until=target, timeout_seconds=READ_SECONDS)
            if model.next_event:  # reading may lag behind the clock
                self.timestamp = max(self.timestamp, min(target, model.next_event.at))
        self.is_live = model.next_event is not None
        if not self.is_live:
            self.timestamp = model.last_event.at if model.last_event else 0
            model.load_state_file()
        model.set_liveness(is_live=self.is_live)

    def _apply_events(self, count: int) -> None:
        self.view_model.apply_events(count=count)
        if event := self.view_model.last_event:
            self.timestamp = max(self.timestamp, event.at)

    def action_pause(self) -> None:
        self.is_paused, self._is_seeking_end = not self.is_paused, False
        self.handle_tick()

    def action_step(self) -> None:
        self.is_paused, self._is_seeking_end = True, False
        with self.notify_on_error():
            self._apply_events(1)
        self.handle_tick()

    def action_to_end(self) -> None:
        self.is_paused, self._is_seeking_end = False, True
        self.handle_tick()

    def action_restart(self) -> None:
        with self.notify_on_error():
            self.open_run(self.view_model.record)

    def action_speed(self, factor: float) -> None:
        self.speed = min(max(self.speed * factor, 1 / 64), 65536)
