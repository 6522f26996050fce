"""Corrects the pre-tokenizer label of an imported model.

Ollama's import knows few pre-tokenizers and labels the rest `default`. Such a model still runs, but
it gets indentation and operators as tokens that it was not trained on, and writes code with stray spaces.
"""

import json
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from crew.errors import CrewError, ExitCode
from crew.processes import build_module_command
from workers.ollama.api import Ollama

SAMPLE_TEXT = (
    "def totalPrice(items: list[int]) -> int:\n    if items != []:\n\n"
    "        return self.rate * 1234567 + 0.25  # it's a café's\n\treturn {'k': \"v\"}\nThe end of the"
)

# llama.cpp's names, by the rule for words and then by the most digits in one token (None: any number).
PRE_TOKENIZERS: dict[str, dict[int | None, str]] = {
    "plain": {None: "gpt-2", 1: "smollm", 3: "falcon"},
    "with a leading sign": {1: "qwen2", 3: "llama-bpe"},
    "split at capitals": {1: "tekken", 3: "gpt-4o"},
}


def find_missing_label(model_info: Mapping[str, Any], tokenizer_file: Path) -> str | None:
    """Return the correct label for `tokenizer_file` if the import used `default`."""
    labels = model_info.get("tokenizer.ggml.model"), model_info.get("tokenizer.ggml.pre")
    if labels != ("gpt2", "default"):
        return None
    return identify_pre_tokenizer(json.loads(tokenizer_file.read_bytes()).get("pre_tokenizer") or {})


def identify_pre_tokenizer(pre_tokenizer: dict[str, Any]) -> str | None:
    """Return llama.cpp's name for the `pre_tokenizer` of a tokenizer.json."""
    parts = pre_tokenizer.get("pretokenizers", [pre_tokenizer])
    patterns = "|".join(part.get("pattern", {}).get("Regex", "") for part in parts)
    digits = None
    if any(part.get("individual_digits") for part in parts) or r"|\p{N}|" in f"|{patterns}|":
        digits = 1
    elif r"\p{N}{1,3}" in patterns or "[0-9][0-9][0-9]" in patterns:
        digits = 3
    words = "plain"
    if r"\p{Lu}" in patterns:
        words = "split at capitals"
    elif r"[^\r\n\p{L}\p{N}]?" in patterns:
        words = "with a leading sign"
    return PRE_TOKENIZERS[words].get(digits)


def copy_with_label(source: Path, target: Path, pre_tokenizer: str) -> None:
    command = build_module_command("gguf.scripts.gguf_new_metadata", "--force", "--pre-tokenizer")
    result = subprocess.run([*command, pre_tokenizer, source, target], capture_output=True, errors="replace")
    if result.returncode:
        reason = result.stderr.strip().rpartition("\n")[2]
        cause = f"The model's pre-tokenizer could not be set to {pre_tokenizer}: {reason}"
        remediation = "Check the free disk space, or use a GGUF build of the model."
        raise CrewError(cause, remediation, ExitCode.MISCONFIGURED)


def has_matching_tokens(ollama: Ollama, model: str, tokenizer_file: Path, window_tokens: int) -> bool:
    """Test whether the served model and the model's own tokenizer give a sample of code the same ids."""
    from tokenizers import Tokenizer

    text, served_ids = ollama.generate_one_token(model, SAMPLE_TEXT, window_tokens)
    expected = Tokenizer.from_file(str(tokenizer_file)).compile().encode(text, add_special_tokens=False)
    return list(served_ids) == list(expected.ids)
