import pytest

from crew.errors import CrewError
from workers.ollama import hubs
from workers.ollama.setup import ModelStore
from workers.ollama.sizing import GB, Hardware, choose_slots_and_window
from workers.ollama.sources import DEFAULT_MODELS, Hub, RemoteSource, resolve_sources
from workers.ollama.tokenisation import identify_pre_tokenizer


def test_only_model_files_are_selected():
    extras = {"onnx/model.onnx": 1, "consolidated.safetensors": 9, "README.md": 1}
    model = {"config.json": 1, "tokenizer.json": 1, "model-00001-of-00001.safetensors": 9}
    assert hubs.select_model_files(extras | model) == list(model)
    assert hubs.select_model_files(extras) == []
    builds = {"m-Q8_0.gguf": 8, "m-Q4_K_M.gguf": 4, "mmproj-Q8_0.gguf": 1, "m-f16-00001-of-00002.gguf": 2}
    assert hubs.select_model_files(builds) == ["m-Q4_K_M.gguf"]
    assert hubs.select_model_files(builds, "q8_0") == ["m-Q8_0.gguf"]
    assert hubs.select_model_files(builds, "f16") == []


def test_name_resolves_to_sources(tmp_path):
    assert resolve_sources("qwen3.5:9b") == [RemoteSource(Hub.OLLAMA, "qwen3.5:9b")]
    assert resolve_sources("https://huggingface.co/A/B") == [RemoteSource(Hub.HUGGING_FACE, "A/B")]
    assert [source.hub for source in resolve_sources("A/B")] == [Hub.HUGGING_FACE, Hub.OLLAMA]
    file = tmp_path / "My modèle.gguf"
    with pytest.raises(CrewError, match="does not exist"):
        resolve_sources(str(file))
    with pytest.raises(CrewError, match="contains no model"):
        resolve_sources(str(tmp_path))
    file.write_text("old")
    old = resolve_sources(str(file))[0].model
    file.write_text("newer")
    assert old.startswith("my-mod-le:")
    assert resolve_sources(str(file))[0].model != old


@pytest.mark.parametrize(("memory", "window_tokens"), [(4, 4096), (24, 4096), (64, 8192)])
def test_window_fits_model_and_memory(memory, window_tokens):
    sizes = {"block_count": 24, "embedding_length": 2048, "context_length": 8192}
    sizes |= {"attention.head_count": 32, "attention.head_count_kv": 32}
    model_info = {"general.architecture": "llama"} | {f"llama.{k}": v for k, v in sizes.items()}
    assert choose_slots_and_window(model_info, 4, memory * GB) == (4, window_tokens)


def test_unreachable_hub_is_queried_once(monkeypatch, capsys):
    requested = []

    def fetch_model(_, source):
        requested.append(source.name)
        if source.hub is Hub.OLLAMA:
            raise hubs.HubUnreachableError("down")
        return source.model

    monkeypatch.setattr(ModelStore, "_fetch_model", fetch_model)
    ModelStore(None, Hardware(64 * GB, 2, True), 4).fetch_default()
    assert requested == [DEFAULT_MODELS[0].source.name, DEFAULT_MODELS[2].source.name]
    assert "not qwen3.5:4b: down" in capsys.readouterr().err
    with pytest.raises(CrewError, match="No default model"):
        ModelStore(None, Hardware(1 * GB, 2, False), 2).fetch_default()


def build_split_rule(pattern):
    return {"pretokenizers": [{"type": "Split", "pattern": {"Regex": pattern}}, {"type": "ByteLevel"}]}


@pytest.mark.parametrize(
    ("pre_tokenizer", "name"),
    [
        ({"type": "ByteLevel"}, "gpt-2"),
        ({"pretokenizers": [{"type": "Digits", "individual_digits": True}, {"type": "ByteLevel"}]}, "smollm"),
        (build_split_rule(r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}|\s+"), "qwen2"),
        (build_split_rule(r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|\s+"), "llama-bpe"),
        (build_split_rule(r"[^\r\n\p{L}\p{N}]?[\p{Lu}]*[\p{Ll}]+|\p{N}|\s+"), "tekken"),
        (build_split_rule(r"[^\r\n\p{L}\p{N}]?[\p{Lu}]*[\p{Ll}]+|\p{N}{1,3}|\s+"), "gpt-4o"),
    ],
)
def test_pre_tokenizer_is_identified_by_its_rules(pre_tokenizer, name):
    assert identify_pre_tokenizer(pre_tokenizer) == name


def test_unknown_user_home_is_missing_path():
    with pytest.raises(CrewError, match="does not exist"):
        resolve_sources("~models/a.gguf")
