"""Imports a GGUF file, or safetensors with their metadata files, into the private Ollama."""

from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from crew.errors import CrewError, ExitCode
from crew.home import ensure_home_directory
from workers.ollama import tokenisation
from workers.ollama.api import Ollama
from workers.ollama.progress import print_status
from workers.ollama.sizing import GB

# Up to this size of 16-bit weights, 4 bits would cost more in quality than they save in memory.
SMALL_MODEL_BYTES = 8 * GB
STAGING_MODEL = "importing"  # renamed after verification, so that a failed import is never reused


def import_files(
    ollama: Ollama, model: str, files: Sequence[Path], choose_limits: Callable[[str], tuple[int, int]]
) -> None:
    """Create `model` from `files`. `choose_limits` returns the slots and window for a model's name."""
    if files[0].suffix == ".gguf":
        ollama.create_model(STAGING_MODEL, files)
    else:
        quantization = "q8_0" if sum(file.stat().st_size for file in files) <= SMALL_MODEL_BYTES else "q4_K_M"
        print_status(f"Converting it to {quantization}. This is slow, and is done once.")
        ollama.create_model(STAGING_MODEL, files)
        # Only in a separate request does Ollama remove the 16-bit weights.
        ollama.create_model(STAGING_MODEL, from_=STAGING_MODEL, quantize=quantization)
    if tokenizer_file := next((file for file in files if file.name == "tokenizer.json"), None):
        _fix_pre_tokenizer(ollama, STAGING_MODEL, tokenizer_file)
        print_status("Checking its tokens against the model's own tokenizer")
        _, window_tokens = choose_limits(STAGING_MODEL)
        if not tokenisation.has_matching_tokens(ollama, STAGING_MODEL, tokenizer_file, window_tokens):
            ollama.delete(STAGING_MODEL)
            raise CrewError(
                f"Ollama tokenizes text differently from {model}'s tokenizer.json, which corrupts its code.",
                "Use a GGUF build of the model, or its name in Ollama's library.",
                ExitCode.MISCONFIGURED,
            )
    ollama.copy(STAGING_MODEL, model)
    ollama.delete(STAGING_MODEL)


def _fix_pre_tokenizer(ollama: Ollama, model: str, tokenizer_file: Path) -> None:
    if label := tokenisation.find_missing_label(ollama.show(model).modelinfo or {}, tokenizer_file):
        with TemporaryDirectory(dir=ensure_home_directory("ollama", "downloads")) as directory:
            fixed_weights = Path(directory) / "model.gguf"
            tokenisation.copy_with_label(ollama.get_weights_path(model), fixed_weights, label)
            ollama.create_model(model, [fixed_weights])
