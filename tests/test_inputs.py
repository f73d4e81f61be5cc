"""Models and texts, as the commands take them in."""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import ClassVar

import huggingface_hub
import pytest
from support import files
from support.command import ENVIRONMENT, run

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


class MockHub(BaseHTTPRequestHandler):
    """Hugging Face's routes for listing and downloading, and its refusals."""

    repositories: ClassVar = {
        "usual": ["a-Q2_K.gguf", "a-Q8_0.gguf", "mmproj-Q4_K_M.gguf", "z-Q4_K_M.gguf"],
        "eight": ["a-Q2_K.gguf", "a-Q8_0.gguf"],
        "odd": ["imatrix.gguf", "model.gguf", "z-Q2_K.gguf"],
        "weights": ["model.safetensors"],
        "gated": ["a-Q8_0.gguf"],
    }

    def do_GET(self):
        repository = self.path.partition("/owner/")[2].partition("/")[0]
        status, body = 200, b"GGUF"
        headers = {"X-Repo-Commit": "0" * 40, "ETag": "1" * 40}
        if repository not in self.repositories:
            status, headers = 404, {"X-Error-Code": "RepoNotFound", "X-Error-Message": "Repository not found"}
        elif self.path == f"/api/models/owner/{repository}":
            body = json.dumps({"id": f"owner/{repository}"}).encode()
        elif self.path.startswith("/api/"):
            names = self.repositories[repository]
            body = json.dumps([{"type": "file", "path": n, "size": 4, "oid": "1"} for n in names]).encode()
        elif repository == "gated":
            status, headers = 401, {"X-Error-Code": "GatedRepo", "X-Error-Message": "Access is restricted."}
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    do_HEAD = do_GET


def test_a_repository_without_a_tag_and_the_hubs_refusals(tmp_path):
    code = """
import os, sys, canonical_llama as cl
for name in sys.argv[1:]:
    try:
        print(os.path.basename(cl.model_path("owner/" + name)))
    except OSError as error:
        print(error)
"""

    def resolved(*names):
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_CACHE": str(tmp_path)}
        environment = ENVIRONMENT | hub | {"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1", "NO_PROXY": "127.0.0.1"}
        output = subprocess.check_output([sys.executable, "-c", code, *names], env=environment, text=True)
        return output.splitlines()

    with HTTPServer(("127.0.0.1", 0), MockHub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        *found, weights, gated, missing, typo = resolved(
            "usual:Q2_K", "usual", "eight", "odd", "weights", "gated", "missing", "typo.gguf"
        )
        server.shutdown()
    assert found == ["a-Q2_K.gguf", "z-Q4_K_M.gguf", "a-Q8_0.gguf", "model.gguf"]
    assert "has no GGUF file" in weights
    assert "gated repo" in gated and "Access is restricted." in gated
    assert "Repository Not Found" in missing
    assert "there is no file owner/typo.gguf" in typo
    assert resolved("usual", "eight", "odd") == found[1:]  # with the hub gone
