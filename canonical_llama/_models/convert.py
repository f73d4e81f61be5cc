"""Converts a Hugging Face checkpoint of the SmolLM2 or GPT-2 kind to a Q8_0 GGUF file, without PyTorch."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import numpy.typing as npt

FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")

_Tensor = npt.NDArray[np.float32]
_Q8_0 = gguf.GGMLQuantizationType.Q8_0


def _read_tensors(path: Path) -> Iterator[tuple[str, _Tensor]]:
    """One at a time. The safetensors package gives NumPy bfloat16 only by holding the whole file twice."""
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        start = file.tell()
    for name in sorted(header.keys() - {"__metadata__"}):
        begin, end = header[name]["data_offsets"]
        data = np.fromfile(path, np.uint8, end - begin, offset=start + begin)
        stored = gguf.GGMLQuantizationType[header[name]["dtype"]]
        yield name, gguf.dequantize(data.reshape(*header[name]["shape"][:-1], -1), stored)


def _pair_rotary_halves(weights: _Tensor, heads: int) -> _Tensor:
    """Transformers rotates the two halves of a head; llama.cpp rotates neighbouring rows."""
    return weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)


def _llama(writer: gguf.GGUFWriter, config: dict[str, Any], path: Path) -> Iterator[tuple[str, _Tensor]]:
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    for name, tensor in _read_tensors(path):
        layer = name.split(".")[-2]
        yield name, _pair_rotary_halves(tensor, heads[layer]) if layer in heads else tensor


def _gpt2(writer: gguf.GGUFWriter, config: dict[str, Any], path: Path) -> Iterator[tuple[str, _Tensor]]:
    writer.add_context_length(config["n_positions"])
    writer.add_embedding_length(config["n_embd"])
    writer.add_feed_forward_length(4 * config["n_embd"])
    writer.add_head_count(config["n_head"])
    writer.add_layer_norm_eps(config["layer_norm_epsilon"])
    for name, tensor in _read_tensors(path):
        if not name.endswith(".attn.bias"):  # a causal mask, not a weight
            yield name, tensor.T if name.startswith("h.") else tensor


def _add_tokenizer(
    writer: gguf.GGUFWriter, files: dict[str, Path], config: dict[str, Any], pre_name: str
) -> None:
    tokenizer = json.loads(files["tokenizer.json"].read_bytes())
    added = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"] | added
    texts = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre_name)
    writer.add_token_list(texts)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if text in added else gguf.TokenType.NORMAL for text in texts]
    )
    merges = tokenizer["model"]["merges"]
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    if template := json.loads(files["tokenizer_config.json"].read_bytes()).get("chat_template"):
        writer.add_chat_template(template)


def convert(files: dict[str, Path], target: Path, name: str) -> None:
    config = json.loads(files["config.json"].read_bytes())
    architecture, tensors, layers, pre_name = {
        "llama": (gguf.MODEL_ARCH.LLAMA, _llama, "num_hidden_layers", "smollm"),
        "gpt2": (gguf.MODEL_ARCH.GPT2, _gpt2, "n_layer", "gpt-2"),
    }[config["model_type"]]
    writer = gguf.GGUFWriter(target, config["model_type"])
    writer.add_name(name)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_block_count(config[layers])
    _add_tokenizer(writer, files, config, pre_name)
    names = gguf.get_tensor_name_map(architecture, config[layers])
    for source, tensor in tensors(writer, config, files["model.safetensors"]):
        renamed = str(names.get_name(source, try_suffixes=(".weight", ".bias")))
        if tensor.ndim == 2 and renamed != "position_embd.weight":
            writer.add_tensor(renamed, gguf.quantize(np.ascontiguousarray(tensor), _Q8_0), raw_dtype=_Q8_0)
        else:
            writer.add_tensor(renamed, tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
