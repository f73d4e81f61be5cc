"""Models and texts, as the commands take them in."""

import json

import huggingface_hub
import pytest
from support import files
from support.command import run

from canonical_llama._models import store

SHARDS = [f"Q4/big-{number:05}-of-00003.gguf" for number in (1, 2, 3)]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A cache with a folder for each revision, where a download moves the branch to the newest."""
    branch = [tmp_path / "old"]

    def cached(_repository, name):
        return str(branch[0] / name) if (branch[0] / name).exists() else None

    def download(_repository, name):
        branch[0] = tmp_path / "new"
        (branch[0] / name).parent.mkdir(parents=True, exist_ok=True)
        (branch[0] / name).touch()
        return str(branch[0] / name)

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", cached)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return tmp_path


@pytest.mark.parametrize("named", SHARDS[:2])
@pytest.mark.parametrize("stale", [False, True])
def test_a_split_model_comes_with_all_its_shards(hub, named, stale):
    if stale:
        (hub / "old/Q4").mkdir(parents=True)
        (hub / "old" / SHARDS[0]).touch()
    first = store.resolve(f"owner/repo/{named}")
    assert first == hub / "new" / SHARDS[0]
    assert sorted(first.parent.iterdir()) == [hub / "new" / shard for shard in SHARDS]


QUANTS = [
    "README.md",
    "m-BF16.gguf",
    "m-F16.gguf",
    "mmproj-Q8_0.gguf",
    "m.q8_0.gguf",
    "m-Q4_K_M.gguf",
    *SHARDS,
]


@pytest.fixture
def listing(hub, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(hub))
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda _repository: QUANTS)
    return hub


@pytest.mark.parametrize(
    ("quant", "name"),
    [("F16", "m-F16.gguf"), ("Q8_0", "m.q8_0.gguf"), ("q4_k_m", "m-Q4_K_M.gguf"), ("big", SHARDS[0])],
)
def test_a_quantization_is_found_as_llama_cpp_finds_it(listing, quant, name):
    assert store.resolve(f"owner/repo:{quant}") == listing / "new" / name


def test_a_missing_quantization_names_the_others(listing):
    with pytest.raises(FileNotFoundError, match=r"no GGUF file for Q4_K; it has m-BF16\.gguf, "):
        store.resolve("owner/repo:Q4_K")


def test_a_cached_quantization_needs_no_network(tmp_path, monkeypatch):
    folder = tmp_path / "models--owner--repo"
    model = folder / "snapshots/abc/sub/m-Q8_0.gguf"
    model.parent.mkdir(parents=True)
    model.touch()
    (folder / "refs").mkdir()
    (folder / "refs/main").write_text("abc")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "list_repo_files", None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", None)
    assert store.resolve("owner/repo:Q8_0") == model


def test_score_keeps_the_line_ends_of_standard_input(tiny):
    result = run("score", "-m", files.tiny_model("gpt-2"), "--json", "-", stdin="\ufeffa\r\nb\r")
    assert json.loads(result.stdout)["ids"] == tiny.oracle.encode("a\r\nb\r")
