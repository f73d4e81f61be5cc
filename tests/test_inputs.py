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


def test_score_keeps_the_line_ends_of_standard_input(tiny):
    result = run("score", "-m", files.tiny_model("gpt-2"), "--json", "-", stdin="\ufeffa\r\nb\r")
    assert json.loads(result.stdout)["ids"] == tiny.oracle.encode("a\r\nb\r")
