"""Extends the `ollama` client with the operations that model set-up needs."""

import hashlib
import json
import os
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import httpx

# The import builds a default client, which fails on a SOCKS proxy variable or an invalid OLLAMA_HOST.
with patch.dict(os.environ, clear=True):
    import ollama

API_ERRORS = (ollama.ResponseError, httpx.HTTPError, ConnectionError, json.JSONDecodeError)


class Ollama(ollama.Client):
    def __init__(self, url: str) -> None:
        # trust_env=False: a proxy variable must not apply to a loopback server.
        super().__init__(url, timeout=httpx.Timeout(None, connect=5), trust_env=False)

    def has_model(self, model: str) -> bool:
        names = {model.lower(), f"{model.lower()}:latest"}
        return any((entry.model or "").lower() in names for entry in self.list().models)

    def get_weights_path(self, model: str) -> Path:
        """Return the model's file in Ollama's store, for reading only: the API cannot download a blob."""
        lines = (self.show(model).modelfile or "").splitlines()
        return Path(next(line for line in lines if line.startswith("FROM ")).removeprefix("FROM "))

    def upload_blob(self, file: Path) -> str:
        """Add `file` to the blob store, and return its digest."""
        with file.open("rb") as content:
            digest = f"sha256:{hashlib.file_digest(content, 'sha256').hexdigest()}"
        # Ollama answers the upload of a known blob without reading it, which breaks the connection.
        return digest if self._client.head(f"/api/blobs/{digest}").is_success else self.create_blob(file)

    def create_model(self, model: str, files: Sequence[Path] = (), **options: Any) -> None:
        """Create `model` from `files` or `options`. Ollama deletes uploaded sources when it next starts."""
        digests = {file.name: self.upload_blob(file) for file in files}
        deque(self.create(model, files=digests or None, stream=True, **options), maxlen=0)

    def generate_one_token(self, model: str, text: str, window_tokens: int) -> tuple[str, Sequence[int]]:
        """Return `text` with one more token, and its token ids. Ollama has no tokenize endpoint."""
        options = {"num_ctx": window_tokens, "num_predict": 1, "temperature": 0}
        reply = self.generate(model, text, template="{{ .Prompt }}", options=options)
        return text + (reply.response or ""), reply.context or []
