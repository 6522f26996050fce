import json
from pathlib import Path

import httpx
import pytest
from huggingface_hub import hf_hub_download

from tests.support.real_model import REPOSITORY
from workers.ollama import tokenisation
from workers.ollama.api import Ollama
from workers.ollama.importing import import_files


@pytest.mark.real_model
@pytest.mark.timeout(900)
def test_imported_model_matches_its_tokenizer(real_model, tmp_path):
    tokenizer_file = Path(hf_hub_download(REPOSITORY, "tokenizer.json", cache_dir=real_model.home / "hub"))
    ollama = Ollama(real_model.url)
    assert tokenisation.has_matching_tokens(ollama, real_model.name, tokenizer_file, real_model.window)

    other = json.loads(tokenizer_file.read_bytes())
    other["pre_tokenizer"]["pretokenizers"].insert(0, {"type": "Punctuation", "behavior": "Isolated"})
    (tmp_path / "tokenizer.json").write_text(json.dumps(other))
    assert not tokenisation.has_matching_tokens(
        ollama, real_model.name, tmp_path / "tokenizer.json", real_model.window
    )


@pytest.mark.real_model
@pytest.mark.timeout(900)
def test_import_keeps_other_models_and_blobs_of_unknown_manifests(real_model, tmp_path, monkeypatch):
    monkeypatch.setenv("CREW_HOME", str(real_model.home))
    ollama = Ollama(real_model.url)
    # No manifest under manifests/ names this blob, as is true of every blob from Ollama 0.40 on.
    (tmp_path / "layer").write_text("a layer of another model")
    blob_url = f"{real_model.url}/api/blobs/{ollama.upload_blob(tmp_path / 'layer')}"
    source = tmp_path / "copy.gguf"
    source.symlink_to(ollama.get_weights_path(real_model.name))

    import_files(ollama, "second", [source], lambda model: (1, real_model.window))
    assert ollama.has_model("second") and not ollama.has_model("importing")
    ollama.delete("second")

    assert httpx.head(blob_url, trust_env=False).status_code == 200
    assert ollama.generate_one_token(real_model.name, "One, two,", real_model.window)[1]
