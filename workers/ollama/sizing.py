"""Chooses the slot count and context window that fit this machine's memory."""

import platform
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

GB = 10**9
WINDOWS = (24576, 16384, 12288, 8192, 4096)
KV_CACHE_MEMORY_SHARE = 0.2  # for all slots together
# Ollama ignores OLLAMA_NUM_PARALLEL for these architectures.
ONE_SLOT_ARCHITECTURES = ("qwen35", "qwen35moe", "qwen3next", "qwen3vl", "qwen3vlmoe", "mllama")


@dataclass(frozen=True, slots=True)
class Hardware:
    memory_bytes: int
    cores: int
    has_gpu: bool


def detect_hardware() -> Hardware:
    memory_bytes = psutil.virtual_memory().total
    # In a container that is the host's memory. With no limit this file is absent or contains "max".
    with suppress(OSError, ValueError):
        memory_bytes = min(memory_bytes, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    is_apple_silicon = (platform.system(), platform.machine()) == ("Darwin", "arm64")
    has_gpu = is_apple_silicon or any(map(shutil.which, ("nvidia-smi", "rocm-smi")))
    return Hardware(memory_bytes, psutil.cpu_count() or 1, has_gpu)


def choose_server_slots() -> int:
    return 4 if detect_hardware().memory_bytes >= 12 * GB else 2


def choose_slots_and_window(model_info: Mapping[str, Any], slots: int, memory_bytes: int) -> tuple[int, int]:
    """Return how many of `slots` the model can use, and the largest window whose KV caches fit."""
    architecture = model_info.get("general.architecture")

    def get_size(key: str, default: int) -> int:
        value = model_info.get(f"{architecture}.{key}")  # a list or None if the model's layers differ
        return value if isinstance(value, int) and value > 0 else default

    head_count = get_size("attention.head_count", 32)
    head_size = get_size("attention.key_length", get_size("embedding_length", 4096) // head_count)
    # A key and a value of two bytes each.
    bytes_per_token = 4 * get_size("block_count", 32) * get_size("attention.head_count_kv", 8) * head_size
    slots = 1 if architecture in ONE_SLOT_ARCHITECTURES else slots
    max_tokens = memory_bytes * KV_CACHE_MEMORY_SHARE / (bytes_per_token * slots)
    window_tokens = next(
        (window_tokens for window_tokens in WINDOWS if window_tokens <= max_tokens), WINDOWS[-1]
    )
    return slots, min(window_tokens, get_size("context_length", WINDOWS[-1]))
