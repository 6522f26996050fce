"""In-memory registry of the engines' models, health and busy slots."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Coroutine, Set
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from crew.engines import selection
from crew.engines.call import ErrorKind, Health, is_same_model
from crew.engines.circuit import Circuit
from crew.engines.client import probe_engine
from crew.engines.selection import Candidate, EnginePending, NoEligibleEngine, SelectedEngine
from crew.engines.slot_count import resolve_slot_count
from crew.environment import capture_environment
from crew.errors import CrewError
from crew.serve.context import ServerContext
from crew.serve.errors import ApiError
from crew.settings.schema import Engine, Role, Settings
from crew.text import to_one_line

STALE_SECONDS = 10
FRESH_SECONDS = 1


@dataclass(slots=True, eq=False)
class EngineEntry:
    name: str
    engine: Engine
    key: str | None = field(repr=False)
    host: str
    model: str  # the configured model, or else the one last reported by the server
    health: Health | None = None
    probed_at: float = -math.inf
    is_probing: bool = False

    @property
    def slots(self) -> float:
        slots, source = resolve_slot_count(self.engine, self.health)
        return math.inf if source == "measured" else slots  # the router does not measure; the server queues

    def may_serve_model(self, model: str) -> bool:
        return is_same_model(model, self.model) if self.model else not self.health


class EngineRegistry:
    """Refreshes stale entries in the background when a call arrives, so an idle router probes nothing."""

    def __init__(self, context: ServerContext, settings: Settings) -> None:
        self._context = context
        self._entries: dict[str, EngineEntry] = {}
        self._busy = Counter[str]()  # by host
        self._credits: dict[str, float] = {}
        self._changed = asyncio.Event()
        self._background_tasks: set[asyncio.Task[None]] = set()
        self._last_error = ""
        self._loaded_at = time.monotonic()
        self._apply_settings(settings)

    async def reload_settings(self) -> None:
        """Reload the settings; if they are invalid, keep the current engines."""
        self._loaded_at = time.monotonic()
        try:
            self._apply_settings(await asyncio.to_thread(lambda: self._context.load_workspace().settings))
            self._last_error = ""
        except CrewError as error:
            if error.cause != self._last_error:
                self._context.notify(f"The router keeps its current engines. {error.cause}")
            self._last_error = error.cause
        self._wake_waiters()

    async def refresh_entries(self, model: str | None = None) -> list[EngineEntry]:
        """Probe and return all engines, or only those that might serve `model`."""
        if time.monotonic() - self._loaded_at > FRESH_SECONDS:
            await self.reload_settings()
        entries = list(self._entries.values())
        if model is not None:
            entries = [entry for entry in entries if entry.may_serve_model(model) or not entry.engine.model]
        self._start_probes(entries, FRESH_SECONDS)
        while any(entry.is_probing for entry in entries):
            await self._changed.wait()
        return entries

    @asynccontextmanager
    async def acquire_slot(self, model: str, tried: Set[str]) -> AsyncIterator[tuple[EngineEntry, str]]:
        """Hold a slot of an engine with `model`, not in `tried`. Yield it and any reason for paying."""
        if time.monotonic() - self._loaded_at > STALE_SECONDS:
            self._loaded_at = time.monotonic()
            self._start_task(self.reload_settings())
        is_refreshed = False
        while True:
            entries = self._filter_by_model(model)
            self._start_probes(entries, STALE_SECONDS)
            choice = self._select_engine(entries, tried)
            has_local = any(entry.engine.tier == "local" for entry in entries)
            is_fallback = isinstance(choice, SelectedEngine) and choice.paid_reason and has_local
            if isinstance(choice, EnginePending):
                await self._changed.wait()
            elif not is_refreshed and (is_fallback or isinstance(choice, NoEligibleEngine)):
                await self.refresh_entries(model)  # re-probe before failing or using a paid engine
                is_refreshed = True
            elif isinstance(choice, NoEligibleEngine):
                raise self._build_no_engine_error(model, choice)
            else:
                break
        entry, self._credits = self._entries[choice.name], choice.credits
        paid_reason = "no local engine has it" if choice.paid_reason and not has_local else choice.paid_reason
        self._busy[entry.host] += 1
        try:
            yield entry, paid_reason
        finally:
            self._busy[entry.host] -= 1
            self._wake_waiters()

    def has_local_engine(self, model: str, tried: Set[str]) -> bool:
        local = [item for item in self._filter_by_model(model) if item.engine.tier == "local" and item.model]
        return not isinstance(self._select_engine(local, tried), NoEligibleEngine)

    def mark_unreachable(self, entry: EngineEntry, message: str) -> None:
        entry.health = Health(entry.model, fault=ErrorKind.UNREACHABLE, message=message)
        entry.probed_at = time.monotonic()

    def _apply_settings(self, settings: Settings) -> None:
        keys, previous = capture_environment(settings), self._entries
        self._paid_allowed = settings.run.max_paid_tokens > 0
        self._entries = {}
        for name, configured in settings.fleet.items():
            # Routed calls select by model, so roles and claims do not apply.
            engine = configured.model_copy(update={"roles": tuple(Role), "claims": ()})
            if name in previous and previous[name].engine == engine:
                self._entries[name] = previous[name]
            else:
                key = (keys.get_api_key(engine) or "").strip() or None
                self._entries[name] = EngineEntry(name, engine, key, engine.host, engine.model)

    def _filter_by_model(self, model: str) -> list[EngineEntry]:
        return [entry for entry in self._entries.values() if entry.may_serve_model(model)]

    def _select_engine(
        self, entries: list[EngineEntry], tried: Set[str]
    ) -> SelectedEngine | EnginePending | NoEligibleEngine:
        busy = self._busy
        candidates = [
            Candidate(item.name, item.engine, True, item.health, Circuit(), busy[item.host] < item.slots)
            for item in entries
        ]
        criteria = selection.SelectionCriteria(
            Role.INTERN, time.time(), excluded=frozenset(tried), paid_allowed=self._paid_allowed
        )
        return selection.select_engine(candidates, criteria, self._credits)

    def _build_no_engine_error(self, model: str, choice: NoEligibleEngine) -> ApiError:
        if not choice.reasons:
            models = ", ".join(sorted({entry.model for entry in self._entries.values()} - {""}))
            remediation = f"Available models: {models or 'none'}. Start another with POST /runtimes/start."
            return ApiError(404, f"No engine has the model {to_one_line(model)!r}.", remediation)
        reasons = "; ".join(f"{name}: {reason}" for name, reason in choice.reasons.items())
        return ApiError(503, f"No engine can serve {model} now. {reasons}.", "See `crew doctor`.")

    def _start_probes(self, entries: list[EngineEntry], max_age_seconds: float) -> None:
        for entry in entries:
            if not entry.is_probing and time.monotonic() - entry.probed_at > max_age_seconds:
                entry.is_probing = True
                self._start_task(self._probe_engine(entry))

    async def _probe_engine(self, entry: EngineEntry) -> None:
        try:
            health = await asyncio.to_thread(probe_engine, entry.engine, entry.key)
            if health.fault is ErrorKind.RATE_LIMITED and entry.model:  # let the client get the 429
                health = replace(health, fault=None)
            entry.health, entry.model = health, health.model or entry.model
        finally:
            entry.probed_at, entry.is_probing = time.monotonic(), False
            self._wake_waiters()

    def _start_task(self, coroutine: Coroutine[Any, Any, None]) -> None:
        self._background_tasks.add(task := asyncio.create_task(coroutine))
        task.add_done_callback(self._background_tasks.discard)

    def _wake_waiters(self) -> None:
        """Wake the waiting calls in order of arrival."""
        self._changed.set()
        self._changed = asyncio.Event()
