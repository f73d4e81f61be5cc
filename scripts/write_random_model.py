"""Writes random weights in the shape of Llama 3.2 1B, around Llama 3's vocabulary, for timing on a GPU."""

import argparse

import gguf
import numpy as np
from common import assets

WIDTH, HIDDEN, LAYERS, HEADS, KEY_HEADS = 2048, 8192, 16, 32, 8


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help="of the GGUF file, which takes 2.5 GB")
    writer = gguf.GGUFWriter(parser.parse_args().path, "llama")
    fields = gguf.GGUFReader(assets.vocabulary("llama-bpe")).fields
    for name, field in fields.items():
        if name.startswith("tokenizer.ggml."):
            writer.add_key_value(name, field.contents(), field.types[0])
    writer.add_context_length(8192)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_block_count(LAYERS)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KEY_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    generator, ones, keys = np.random.default_rng(0), np.ones(WIDTH, np.float32), WIDTH * KEY_HEADS // HEADS

    def random(*shape):
        return (0.04 * generator.standard_normal(shape, np.float32)).astype(np.float16)

    layer = {"attn_norm": ones, "ffn_norm": ones, "ffn_down": random(WIDTH, HIDDEN)}
    heights = {"attn_q": WIDTH, "attn_k": keys, "attn_v": keys, "attn_output": WIDTH}
    layer |= {
        name: random(rows, WIDTH) for name, rows in (heights | {"ffn_gate": HIDDEN, "ffn_up": HIDDEN}).items()
    }
    writer.add_tensor("token_embd.weight", random(len(fields["tokenizer.ggml.tokens"].data), WIDTH))
    writer.add_tensor("output_norm.weight", ones)
    for number in range(LAYERS):
        for name, tensor in layer.items():
            writer.add_tensor(f"blk.{number}.{name}.weight", tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
