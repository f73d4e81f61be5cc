"""Bad input, lifetimes and interruptions."""

import gc
import subprocess
import sys
import textwrap
from pathlib import Path

import llama_cpp
import numpy as np
import pytest
from common import assets
from common.assets import open_llama
from common.chains import candidates
from support import definition, files
from support.loading import text_of
from support.sampling import draw

import canonical_llama as cl
from canonical_llama._models import store


@pytest.fixture
def toy_path(tmp_path):
    return files.write_model(
        tmp_path / "toy.gguf", definition.random_toy(0, "as \n", "gpt-2").tokenizer_fields()
    )


def test_bad_files_are_named(tmp_path, toy_path, capfd):
    path = tmp_path / "bad.gguf"
    with pytest.raises(FileNotFoundError):
        cl.Vocabulary.from_gguf(path)
    whole = toy_path.read_bytes()
    for data, cause in [
        (b"", "not a GGUF"),
        (b"hello", "not a GGUF"),
        (whole[:300], "cut off"),
        (whole[:-999], "cut off"),
    ]:
        path.write_bytes(data)
        with pytest.raises(ValueError, match=cause):
            cl.Vocabulary.from_gguf(path)
    assert capfd.readouterr().err == ""


def test_a_piece_past_the_limit_is_refused(tmp_path):
    toy = definition.random_toy(0, "as \n", "gpt-2")
    toy.pieces.append(b"a" * 1025)
    with pytest.raises(ValueError, match="longer than the limit of 1024 bytes"):
        cl.Vocabulary.from_gguf(files.write_model(tmp_path / "long.gguf", toy.tokenizer_fields()))


@pytest.mark.parametrize("token", [-1, 50257, 2**40])
def test_ids_out_of_range(tiny, token):
    vocab = cl.Vocabulary.from_llama(tiny)
    calls = [vocab.cursor, vocab.is_canonical, vocab.canonicalize, lambda ids: cl.audit(vocab, ids), tiny]
    calls += [lambda ids: vocab.cursor().push(*ids), lambda ids: tiny("x", logit_bias=dict.fromkeys(ids, 1))]
    with cl.attach(tiny):
        for call in calls:
            with pytest.raises(ValueError, match="out of range"):
                call([token])


def test_a_refused_push_changes_nothing(tiny):
    cursor = cl.Vocabulary.from_llama(tiny).cursor(tiny.oracle.ids(" west"))
    before = cursor.mask()
    with pytest.raises(ValueError, match="not allowed"):
        cursor.push(*tiny.oracle.ids("ern"))
    assert np.array_equal(cursor.mask(), before)


@pytest.mark.parametrize("mode", ["sample", "rewrite", "observe"])
@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_unusable_logits(tiny, value, mode):
    with cl.attach(tiny, mode=mode):
        with pytest.raises(ValueError, match="NaN or are all -inf"):
            tiny([262], logits_processor=[lambda _ids, logits: np.full_like(logits, value)])
        assert text_of(tiny([262], max_tokens=2))


def test_a_processor_that_permits_nothing_canonical(tiny):
    west, ern = tiny.oracle.ids(" west", "ern")
    only = [lambda _ids, logits: np.where(np.arange(len(logits)) == ern, 0, -np.inf)]
    with cl.attach(tiny) as handle:
        assert text_of(tiny([west], max_tokens=1, logits_processor=only)) == "ern"
    assert [(event.index, event.kind) for event in handle.last.exceptions] == [(0, "seam")]
    assert not handle.last.canonical


@pytest.mark.parametrize("option", ["mode", "rule", "boundary", "spelled_specials", "prompts"])
def test_a_misspelled_option(tiny, option):
    with pytest.raises(ValueError, match=f"{option} must be one of"):
        cl.attach(tiny, **{option: "oops"})


def test_an_unsupported_host(tiny, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(llama_cpp, "__version__", "0.2.90")
        with pytest.raises(RuntimeError, match=r"0\.2\.90 is not supported"):
            cl.attach(tiny)
    monkeypatch.delattr(tiny, "_batch")
    with pytest.raises(RuntimeError, match="has no _batch"):
        cl.attach(tiny)


@pytest.mark.parametrize("device", [False, True])
def test_a_model_that_closes_first(toy_path, device):
    with open_llama(toy_path) as llm:
        handle, vocab = cl.attach(llm, device=device), cl.Vocabulary.from_llama(llm)
        chain, tokens = cl.sampler_chain(vocab), llm.generate([1])
        next(tokens)
    for call in (lambda: next(tokens), lambda: llm("a"), llm.sample, lambda: cl.score(llm, "a")):
        with pytest.raises(ValueError, match="closed"):
            call()
    handle.detach()
    with pytest.raises(ValueError, match="closed"):
        cl.attach(llm)
    assert vocab.cursor().allows(draw(chain, candidates(np.zeros(len(vocab)))))
    llama_cpp.llama_sampler_free(chain)


@pytest.mark.parametrize("mode", ["sample", "rewrite"])
def test_ctrl_c_in_a_stream(tiny, mode):
    def interrupt(ids, logits):
        if len(ids) > 4:
            raise KeyboardInterrupt
        return logits

    with cl.attach(tiny, mode=mode):
        expected = text_of(tiny([262], seed=1))
        with pytest.raises(KeyboardInterrupt):
            list(tiny([262], stream=True, logits_processor=[interrupt]))
        assert text_of(tiny([262], seed=1)) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_ten_thousand_cycles_leave_memory_flat(toy_path):
    def resident_after(cycles):
        for _ in range(cycles):
            with cl.attach(llm, mode="rewrite"):
                llm("a sa", max_tokens=2)
        gc.collect()
        return int(Path("/proc/self/statm").read_text().split()[1]) * 4096

    with open_llama(toy_path, n_threads=1, n_threads_batch=1) as llm:
        warm = resident_after(500)
        assert resident_after(10_000) - warm < 1 << 20


def start_writer(target, body):
    code = f"""
        import os, pathlib, time
        from canonical_llama._models import store
        def write(path):
            print("writing", flush=True)
            {body}
        store.create_once(pathlib.Path({str(target)!r}), write)
    """
    return subprocess.Popen([sys.executable, "-c", textwrap.dedent(code)], stdout=subprocess.PIPE)


def test_a_conversion_killed_half_way_leaves_nothing_to_trip_on(tmp_path):
    target = tmp_path / "model.gguf"
    start_writer(target, "path.write_text('half'); os._exit(9)").communicate()
    assert not target.exists()
    assert store.create_once(target, lambda path: path.write_text("whole")).read_text() == "whole"


def test_two_first_runs_convert_once(tmp_path):
    writers = [
        start_writer(tmp_path / "model.gguf", "time.sleep(2); path.write_text('whole')") for _ in range(2)
    ]
    assert sorted(writer.communicate()[0].strip() for writer in writers) == [b"", b"writing"]
    assert (tmp_path / "model.gguf").read_text() == "whole"


def test_a_cached_default_model_needs_no_network(monkeypatch):
    path = assets.smollm()
    monkeypatch.setenv("CANONICAL_LLAMA_CACHE", str(assets.MODELS))
    monkeypatch.setattr(store, "_download", None)
    assert store.resolve(None) == path


@pytest.mark.parametrize("name", ["owner/repo/sub/model.gguf", "owner/repo:sub/model.gguf"])
def test_a_hub_file_is_downloaded_by_name(monkeypatch, name):
    monkeypatch.setattr(store, "_download", lambda *parts: parts)
    assert store.resolve(name) == ("owner/repo", "sub/model.gguf")
