"""Writes GGUF files: toy vocabularies, relabelled real ones, and tiny models with random weights."""

import io
import struct
from pathlib import Path

import gguf
import llama_cpp
import numpy as np
import pytest
from common import assets

from canonical_llama._models import store

BYTE_SPELLING = dict(gguf.vocab.bytes_to_unicode())
WIDTH = 32
WINDOW = 32
ORIGINAL_CONTEXT = 256


def spelled(data):
    return "".join(BYTE_SPELLING[byte] for byte in data)


def _finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_transformer(writer, size, random):
    writer.add_feed_forward_length(WIDTH)
    writer.add_head_count(2)
    matrices = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
    return {
        **{f"blk.0.{name}.weight": random(WIDTH, WIDTH) for name in matrices},
        "blk.0.ffn_norm.weight": np.ones(WIDTH, np.float32),
        "output.weight": random(size, WIDTH).astype(np.float16),
    }


def _add_sliding_window(writer, size, random):
    """As in Gemma 3, the sixth layer sees everything."""
    writer.add_sliding_window(WINDOW)
    tensors = _add_transformer(writer, size, random)
    norms = {
        "attn": WIDTH,
        "post_attention": WIDTH,
        "post_ffw": WIDTH,
        "attn_q": WIDTH // 2,
        "attn_k": WIDTH // 2,
    }
    tensors |= {f"blk.0.{name}_norm.weight": np.ones(width, np.float32) for name, width in norms.items()}
    return {
        name.replace("blk.0", f"blk.{layer}"): each for name, each in tensors.items() for layer in range(6)
    }


def _add_long_rope(writer, size, random):
    """Its positions are turned differently in a context of over ORIGINAL_CONTEXT tokens."""
    writer.add_rope_scaling_type(gguf.RopeScalingType.LONGROPE)
    writer.add_rope_scaling_orig_ctx_len(ORIGINAL_CONTEXT)
    factors = {"short": 1, "long": 16}
    return _add_transformer(writer, size, random) | {
        f"rope_factors_{name}.weight": np.full(WIDTH // 4, factor, np.float32)
        for name, factor in factors.items()
    }


def _add_experts(writer, size, random):
    writer.add_expert_count(4)
    writer.add_expert_used_count(2)
    tensors = _add_transformer(writer, size, random) | {"blk.0.ffn_gate_inp.weight": random(4, WIDTH)}
    for name in ("gate", "up", "down"):
        del tensors[f"blk.0.ffn_{name}.weight"]
        tensors[f"blk.0.ffn_{name}_exps.weight"] = random(4, WIDTH, WIDTH)
    return tensors


def _add_mamba(writer, size, random):
    inner, state, rank, kernel = 2 * WIDTH, 16, 2, 4
    writer.add_feed_forward_length(0)
    writer.add_head_count(0)
    writer.add_ssm_conv_kernel(kernel)
    writer.add_ssm_inner_size(inner)
    writer.add_ssm_state_size(state)
    writer.add_ssm_time_step_rank(rank)
    shapes = {
        "ssm_in.weight": (2 * inner, WIDTH),
        "ssm_conv1d.weight": (inner, kernel),
        "ssm_conv1d.bias": (inner,),
        "ssm_x.weight": (rank + 2 * state, inner),
        "ssm_dt.weight": (inner, rank),
        "ssm_dt.bias": (inner,),
        "ssm_d": (inner,),
        "ssm_out.weight": (WIDTH, inner),
    }
    return {
        **{f"blk.0.{name}": random(*shape) / 4 for name, shape in shapes.items()},
        "blk.0.ssm_a": -np.ones((inner, state), np.float32),
        "output.weight": random(size, WIDTH).astype(np.float16),
    }


def _add_lfm2(writer, size, random):
    """A hybrid: a convolution, whose state cannot be trimmed, and then attention."""
    writer.add_feed_forward_length(WIDTH)
    writer.add_head_count(2)
    writer.add_head_count_kv([0, 2])
    writer.add_shortconv_l_cache(3)
    squares = ["0.shortconv.out_proj", *(f"1.attn_{name}" for name in ("q", "k", "v", "output"))]
    squares += [f"{layer}.ffn_{name}" for layer in (0, 1) for name in ("gate", "up", "down")]
    norms = {"0.ffn": WIDTH, "1.ffn": WIDTH, "1.attn": WIDTH, "1.attn_q": WIDTH // 2, "1.attn_k": WIDTH // 2}
    return {
        **{f"blk.{name}.weight": random(WIDTH, WIDTH) for name in squares},
        **{f"blk.{name}_norm.weight": np.ones(width, np.float32) for name, width in norms.items()},
        "blk.0.shortconv.conv.weight": random(WIDTH, 3),
        "blk.0.shortconv.in_proj.weight": random(3 * WIDTH, WIDTH),
        "output.weight": random(size, WIDTH).astype(np.float16),
    }


# llama.cpp's name for each kind of model, and its layers.
ARCHITECTURES = {
    "llama": ("llama", _add_transformer),
    "window": ("gemma3", _add_sliding_window),
    "longrope": ("llama", _add_long_rope),
    "experts": ("llama", _add_experts),
    "mamba": ("mamba", _add_mamba),
    "lfm2": ("lfm2", _add_lfm2),
}


def write_model(
    path, tokenizer, architecture="llama", name="tiny", chat_template=None, trained_length=512, noise=0
):
    """`tokenizer` maps the ends of `tokenizer.ggml.*` keys to their values. `noise` blurs the logits."""
    known_as, add_layers = ARCHITECTURES[architecture]
    writer = gguf.GGUFWriter(path, known_as)
    writer.add_name(name)
    if chat_template:
        writer.add_chat_template(chat_template)
    writer.add_context_length(trained_length)
    writer.add_embedding_length(WIDTH)
    writer.add_block_count({"lfm2": 2, "window": 6}.get(architecture, 1))
    writer.add_layer_norm_rms_eps(1e-5)
    for key, value in tokenizer.items():
        kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
        writer.add_key_value(f"tokenizer.ggml.{key}", value, kind)
    generator, size = np.random.default_rng(0), len(tokenizer["tokens"])

    def random(*shape):
        return generator.normal(0, 0.3, shape).astype(np.float32)

    tensors = add_layers(writer, size, random)
    tensors["token_embd.weight"] = random(size, WIDTH).astype(np.float16)
    tensors["output.weight"] += (noise * random(size, WIDTH)).astype(np.float16)
    last_norm = "token_embd_norm" if architecture == "lfm2" else "output_norm"
    tensors[f"{last_norm}.weight"] = tensors["blk.0.attn_norm.weight"] = np.ones(WIDTH, np.float32)
    for tensor_name, tensor in tensors.items():
        writer.add_tensor(tensor_name, tensor)
    _finish(writer)
    return path


def tokenizer_of(vocabulary):
    """`gguf.GGUFReader` takes up to a minute for the same."""
    path = vocabulary if isinstance(vocabulary, Path) else assets.vocabulary(vocabulary)
    data, scalars = io.BytesIO(path.read_bytes()), gguf.GGUFReader.gguf_scalar_to_np

    def take(code):
        return struct.unpack(code, data.read(struct.calcsize(code)))

    def value(kind):
        if kind == gguf.GGUFValueType.STRING:
            return data.read(*take("<Q")).decode()
        if kind == gguf.GGUFValueType.ARRAY:
            inner, count = take("<IQ")
            return [value(inner) for _ in range(count)]
        return np.frombuffer(data.read(np.dtype(scalars[kind]).itemsize), scalars[kind]).item()

    fields = {value(gguf.GGUFValueType.STRING): value(*take("<I")) for _ in range(take("<4sIQQ")[-1])}
    prefix = "tokenizer.ggml."
    return {key.removeprefix(prefix): each for key, each in fields.items() if key.startswith(prefix)}


def tiny_model(vocabulary, architecture="llama"):
    """Random weights around a real vocabulary."""
    if architecture in ("lfm2", "longrope") and llama_cpp.__version__ != assets.SOURCE_VERSION:
        pytest.skip("older hosts name this model's tensors otherwise")
    return store.create_once(
        assets.MODELS / f"tiny-{architecture}-{vocabulary}.gguf",
        lambda path: write_model(path, tokenizer_of(vocabulary), architecture, vocabulary),
    )


def tiny_model_with_added_tokens():
    """GPT-2's tokens, then `</think>` and one with no text."""

    def write(path):
        tokenizer = tokenizer_of("gpt-2")
        tokenizer["tokens"] += ["</think>", "spare"]
        tokenizer["token_type"] += [int(gguf.TokenType.USER_DEFINED), int(gguf.TokenType.UNUSED)]
        write_model(path, tokenizer)

    return store.create_once(assets.MODELS / "tiny-added-tokens.gguf", write)


def tiny_model_with_template(name, template, vocabulary="gpt-2"):
    return store.create_once(
        assets.MODELS / f"tiny-{name}-template.gguf",
        lambda path: write_model(path, tokenizer_of(vocabulary), chat_template=template),
    )


def tiny_model_that_fills_in(vocabulary="gpt-2", markers=("prefix", "suffix", "middle")):
    """With the markers of Qwen's coders, which llama.cpp knows by their text."""

    def write(path):
        tokenizer = tokenizer_of(vocabulary)
        added = [*(f"<|fim_{name}|>" for name in markers), "<|file_sep|>"]
        tokenizer["tokens"] += added
        tokenizer["token_type"] += [int(gguf.TokenType.CONTROL)] * len(added)
        tokenizer.get("scores", []).extend([0.0] * len(added))
        write_model(path, tokenizer)

    return store.create_once(assets.MODELS / f"tiny-{vocabulary}-fills-{len(markers)}.gguf", write)


def relabel(vocabulary, pre_name, folder):
    """A copy of a real vocabulary with another pre-tokenizer. It has no tensors whose offsets could shift."""
    key = b"tokenizer.ggml.pre" + struct.pack("<I", gguf.GGUFValueType.STRING)
    before, _, after = assets.vocabulary(vocabulary).read_bytes().partition(key)
    (size,) = struct.unpack_from("<Q", after)
    path = folder / f"{vocabulary}-as-{pre_name}.gguf"
    path.write_bytes(
        before + key + struct.pack("<Q", len(pre_name)) + pre_name.encode() + after[8 + size :] + bytes(32)
    )
    return path


def write_lora(path):
    """An adapter for the models above."""
    writer, generator = gguf.GGUFWriter(path, "llama"), np.random.default_rng(1)
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    for part, shape in (("a", (4, WIDTH)), ("b", (WIDTH, 4))):
        writer.add_tensor(
            f"blk.0.ffn_down.weight.lora_{part}", generator.normal(size=shape).astype(np.float32)
        )
    _finish(writer)
    return path
