"""Resolves how many concurrent calls an engine's host accepts."""

from typing import Literal, NamedTuple

from crew.engines.auto_slots import INITIAL_SLOTS
from crew.engines.call import Health
from crew.settings.schema import Engine


class SlotCount(NamedTuple):
    slots: int
    source: Literal["settings", "server", "measured"]


def get_configured_slots(engine: Engine) -> int | None:
    return None if engine.slots == "auto" else engine.slots


def resolve_slot_count(engine: Engine, health: Health | None, measured_slots: int = 0) -> SlotCount:
    """Prefer the `slots` setting, then the count that the server reports, then the worker's measurement."""
    if slots := get_configured_slots(engine):
        return SlotCount(slots, "settings")
    if health and health.slots:
        return SlotCount(health.slots, "server")
    return SlotCount(measured_slots or INITIAL_SLOTS, "measured")
