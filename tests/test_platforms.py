"""What differs between systems and backends. The wheels are tested with this file too."""

import re
import subprocess

import llama_cpp
import pytest
from common.assets import open_llama
from support import files
from support.command import COMMAND, ENVIRONMENT
from support.platforms import llama_log

import canonical_llama as cl


def piped(*arguments, stdin=b""):
    """Windows gives pipes such an encoding by itself."""
    environment = {**ENVIRONMENT, "PYTHONIOENCODING": "cp1252"}
    result = subprocess.run(
        [COMMAND, *map(str, arguments)], input=stdin, capture_output=True, env=environment
    )
    return result.stdout.decode(), result.stderr.decode()


@pytest.fixture(scope="module")
def chinese(tmp_path_factory):
    """A model that knows little but Chinese characters."""
    texts = ["▁", *map(chr, range(ord("你"), ord("好") + 1))]
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *texts]
    kinds = [2, 3, 3] + [6] * 256 + [1] * len(texts)
    tokenizer = {"model": "llama", "tokens": tokens, "token_type": kinds, "scores": [0.0] * len(tokens)}
    template = "{{ messages[-1].content }}"
    return files.write_model(
        tmp_path_factory.mktemp("model") / "你好.gguf", tokenizer, chat_template=template
    )


def test_standard_output_is_utf_8(chinese):
    output, _ = piped("generate", "-m", chinese, "--raw", "-t", 0, "-n", 8, "你")
    assert re.search("[你-好]", output)
    assert '"好"' in piped("score", "-m", chinese, "你好")[0]


def test_standard_error_is_utf_8():
    assert "你好.gguf" in piped("doctor", "-m", "你好.gguf")[1]


def test_standard_input_is_utf_8_with_or_without_a_mark(chinese):
    _, notes = piped("chat", "-m", chinese, "-n", 1, stdin="\ufeff你好\r\n".encode())
    assert "of 4 prompt tokens" in notes  # BOS, a space and the two characters


@pytest.mark.skipif(not llama_cpp.llama_supports_gpu_offload(), reason="on the CPU a graph is never split")
@pytest.mark.parametrize("settings", [{}, {"repeat_penalty": 1.1, "logit_bias": {262: 1.0}}], ids=str)
def test_sampling_on_the_device_adds_no_graph_split(settings):
    with llama_log() as log, open_llama(files.tiny_model("gpt-2")) as llm, cl.attach(llm, device=True):
        llm("One day", max_tokens=4, seed=1, **settings)
    # llama.cpp describes each graph that it makes room for, first the one without a sampler.
    nodes, splits = zip(
        *re.findall(r"graph.*: nodes = (.*), splits = (.*), input objects", "".join(log)), strict=True
    )
    assert len(set(nodes)) > 1
    assert {number for each in splits for number in each.split(" / ")} == {splits[0]}
